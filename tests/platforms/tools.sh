# Sourced by each platform's script, and by .ci/install: gets programs and standard libraries on Debian 12.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/heapline-ci
# A folder apart from the usual builds, so that neither waits for the other.
platforms=$(realpath -m "${CARGO_TARGET_DIR:-target}/platforms")
# The script's own argument.
scope=${1:-}
rust_version=$(rustc --version | cut -d' ' -f2)

need_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    local as_root policy=/usr/sbin/policy-rc.d
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    # The tests start their own servers, so keep the packages from starting any.
    [ -e $policy ] && policy= || printf '#!/bin/sh\nexit 101\n' | $as_root install -m 755 /dev/stdin $policy
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "$@"
    [ -z "$policy" ] || $as_root rm $policy
}

# need_conda NAME PACKAGE...: unpacks conda-forge's packages, without what they depend on, in $cache/NAME.
need_conda() {
    local folder=$cache/$1
    shift
    [ -e "$folder/.complete" ] && return
    command -v micromamba >/dev/null || { echo "micromamba is needed, to get $* from conda-forge" >&2; return 1; }
    rm -rf "$folder"
    micromamba create -y -q -p "$folder" -c conda-forge --no-deps "$@"
    touch "$folder/.complete"
}

# Lets Cargo and clippy build for a target. Where rustup cannot get its library, that is compiled from source.
need_standard_library() {
    local target=$1 host_root sysroot=$cache/sysroot-$rust_version
    host_root=$(rustc --print sysroot)
    [ -d "$host_root/lib/rustlib/$target" ] && return
    if ! command -v micromamba >/dev/null; then
        rustup target add "$target"
        return
    fi
    mkdir -p "$sysroot/lib/rustlib"
    ln -sfn "$host_root/lib/rustlib/$(rustc --print host-tuple)" "$sysroot/lib/rustlib/"
    [ -d "$sysroot/lib/rustlib/$target" ] || build_standard_library "$target" "$sysroot/lib/rustlib/$target"
    # Unlike RUSTFLAGS, this reaches the Cargo that the server's build script runs.
    if [ ! -x "$sysroot/rustc" ]; then
        printf '#!/bin/sh\nexec "%s" --sysroot "%s" "$@"\n' "$host_root/bin/rustc" "$sysroot" | install -m 755 /dev/stdin "$sysroot/rustc"
    fi
    export RUSTC=$sysroot/rustc SYSROOT=$sysroot
}

# Sets microsoft_sysroot to a folder with the library for x86_64-pc-windows-msvc, from rustup or else from conda-forge.
need_microsoft_library() {
    local target=x86_64-pc-windows-msvc
    microsoft_sysroot=$(rustc --print sysroot)
    [ -d "$microsoft_sysroot/lib/rustlib/$target" ] && return
    if command -v micromamba >/dev/null; then
        need_conda "windows-std-$rust_version" "rust-std-$target=$rust_version"
        microsoft_sysroot=$cache/windows-std-$rust_version
    else
        rustup target add $target
    fi
}

build_standard_library() {
    local target=$1 folder=$2 work action=build kind=rlib
    # Nothing is linked for macOS, so it needs no code.
    [[ $target != *-darwin ]] || action=check kind=rmeta
    need_conda "rust-src-$rust_version" "rust-src=$rust_version"
    local sources=$cache/rust-src-$rust_version/lib/rustlib/src/rust
    work=$(mktemp -d)
    mkdir "$work/lib"
    (
        cd "$sources/library"
        unset RUSTC
        # Its shared form would need the target's linker.
        sed -i 's/^crate-type = .*/crate-type = ["rlib"]/' std/Cargo.toml
        RUSTC_BOOTSTRAP=1 __CARGO_DEFAULT_LIB_METADATA=standard CARGO_INCREMENTAL=0 CARGO_PROFILE_RELEASE_OPT_LEVEL=1 \
            RUSTFLAGS="-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes --cap-lints=warn" \
            cargo $action -q --release -p sysroot --features backtrace,panic-unwind --target "$target" --target-dir "$work"
    )
    mv "$work/$target"/release/deps/*.$kind "$work/lib"
    # What the C toolchain of a target does not bring.
    case $target in
    *-windows-gnu)
        for name in rsbegin rsend; do
            RUSTC_BOOTSTRAP=1 rustc --cap-lints=allow --target "$target" --emit=obj -o "$work/lib/$name.o" "$sources/library/rtstartup/$name.rs"
        done
        ;;
    *-linux-musl) build_musl_extras "$sources/src/llvm-project/libunwind" "$work/lib" ;;
    esac
    mkdir -p "$folder"
    mv "$work/lib" "$folder/"
    rm -rf "$work"
}

build_musl_extras() {
    local unwinder=$1 folder=$2/self-contained
    mkdir "$folder"
    (
        cd "$folder"
        musl-gcc -c -O2 -w -fPIC -funwind-tables -fvisibility=hidden -fno-stack-protector -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY \
            -D_LIBUNWIND_HIDE_SYMBOLS -I "$unwinder/include" -fexceptions "$unwinder"/src/Unwind{Level1.c,Level1-gcc-ext.c,Registers{Save,Restore}.S}
        REALGCC=g++ musl-gcc -c -O2 -w -fPIC -funwind-tables -fvisibility=hidden -fno-stack-protector -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY \
            -D_LIBUNWIND_HIDE_SYMBOLS -I "$unwinder/include" -fno-exceptions -fno-rtti -nostdinc++ "$unwinder/src/libunwind.cpp"
        ar rcs libunwind.a ./*.o
        rm ./*.o
        cp /usr/lib/x86_64-linux-musl/{libc.a,{,r,S}crt1.o,crti.o,crtn.o} .
        for name in crtbegin.o crtbeginS.o crtend.o crtendS.o; do cp "$(gcc -print-file-name=$name)" .; done
    )
    # Debian has no libgcc_s for musl, which shared libraries ask for.
    cp "$folder/libunwind.a" "$2/libgcc_s.a"
}

# cross VERB ARGUMENT...: Cargo for $target.
cross() { cargo "$1" --locked --target "$target" --target-dir "${build_folder:-$platforms/build}" "${@:2}"; }

is_smoke() { [ "$scope" = --smoke ]; }

# Builds the $programs for a Linux, and chooses the $tests. Sets $built to the folder of $target.
build_for_linux() {
    built=${build_folder:-$platforms/build}/$target
    if is_smoke; then
        cross build -p known
        programs=("$built/debug/known") tests=(platforms::linked)
        return
    fi
    if [[ $target = *-musl ]]; then
        cross build --release -p known
        RUSTFLAGS=-Ctarget-feature=-crt-static cross build -p heapline-c
        programs=("$built"/debug/libheapline.{a,so})
    else
        cross build --release -p known -p heapline-c
        programs=("$built"/release/libheapline.{a,so})
    fi
    cross build -p heapline-server --config profile.dev.debug=false
    programs+=("$built/release/known" "$built/debug/heapline") tests=(platforms:: c_api::every_function)
}

# With BUILD_ONLY set, a script ends here.
end_of_build() { [ -z "${BUILD_ONLY:-}" ] || exit 0; }

# test_platform NAME TEST...: runs those of tests/e2e on a folder of that name, which has just the $programs.
test_platform() {
    echo "== $1"
    (
        export PLATFORM_FOLDER=$platforms/$1
        rm -rf "$PLATFORM_FOLDER"
        mkdir -p "$PLATFORM_FOLDER"
        ln "${programs[@]}" "$PLATFORM_FOLDER"
        is_smoke || export STACKS=100000
        unset RUSTC SYSROOT
        cargo build --locked -q --workspace --lib --bins --test e2e
        cargo test --locked -q --workspace --test e2e -- "${@:2}"
    )
}

# Times an allocation with each unwinder, in turns, given the command that runs the platform's `known`.
compare_unwinders() {
    ! is_smoke || return 0
    local stacks round unwinder folder
    folder=$(mktemp -d)
    for stacks in 64 20000; do
        for round in 1 2 3 4 5; do
            "$@" time "${ALLOCATIONS:-40000}" $stacks alone >>"$folder/none"
            for unwinder in tuned portable; do
                HEAPLINE_PLATFORM=$unwinder HEAPLINE_FILE=$folder/run "$@" time "${ALLOCATIONS:-40000}" $stacks >>"$folder/$unwinder"
            done
        done
        for unwinder in none tuned portable; do tr -d '\r' <"$folder/$unwinder" | sort -n | sed -n 3p; done | xargs |
            awk -v stacks=$stacks '{ printf "%d stacks: an allocation and its free take %d ns; tuned adds %d, portable %d: 1/%.1f\n", stacks, $1, $2 - $1, $3 - $1, ($3 - $1) / ($2 - $1) }'
        rm "$folder"/*
    done
    rmdir "$folder"
}
