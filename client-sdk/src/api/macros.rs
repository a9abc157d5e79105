//! The macros. A name is a string literal, which is looked up once, or anything that implements `Display`.
//! Arguments are evaluated only while they would be recorded.

/// Times the rest of the scope as a zone.
///
/// A zone knows what its thread allocated inside it. It cannot be held across an `await` in a task that may
/// move between threads: use the `tracing` layer there. A colour is a constant, `0xRRGGBB`.
///
/// ```
/// heapline::zone!("physics");
/// heapline::zone!("render", colour = 0x3b82f6);
///
/// let job = 7;
/// heapline::zone!(format_args!("job {job}"));
/// ```
///
/// ```compile_fail
/// fn spawn(_: impl Future + Send) {}
///
/// spawn(async {
///     heapline::zone!("request");
///     std::future::ready(()).await;
/// });
/// ```
#[macro_export]
macro_rules! zone {
    ($name:literal $(, colour = $colour:expr)? $(,)?) => {
        let _heapline_zone = $crate::__zone_site!($($colour)?).begin(|| $name);
    };
    ($name:expr $(, colour = $colour:expr)? $(,)?) => {
        let _heapline_zone = if $crate::__private::zones_are_recorded() {
            ::core::option::Option::Some($crate::__zone_site!($($colour)?).begin_named(&$name))
        } else {
            ::core::option::Option::None
        };
    };
}

/// Labels the blocks that this thread allocates in the rest of the scope. The innermost tag counts.
///
/// ```
/// heapline::tag!("textures");
/// let pixels = vec![0u8; 1 << 20];
/// ```
#[macro_export]
macro_rules! tag {
    ($name:literal $(,)?) => {
        let _heapline_tag = $crate::__private::Tag::enter($crate::__name!($name));
    };
    ($name:expr $(,)?) => {
        let _heapline_tag = if $crate::__private::is_recording() {
            ::core::option::Option::Some($crate::__private::Tag::enter($crate::__name!($name)))
        } else {
            ::core::option::Option::None
        };
    };
}

/// Adds a number to a counter, which is summed for each frame over all threads.
///
/// ```
/// heapline::counter!("draw calls", 3);
/// ```
#[macro_export]
macro_rules! counter {
    ($name:expr, $value:expr $(,)?) => {
        if $crate::__private::is_recording() {
            $crate::__private::count($crate::__name!($name), ($value) as f64);
        }
    };
}

/// Sets a gauge, which keeps its last value.
///
/// ```
/// heapline::gauge!("entities", 4096);
/// ```
#[macro_export]
macro_rules! gauge {
    ($name:expr, $value:expr $(,)?) => {
        if $crate::__private::is_recording() {
            $crate::__private::gauge($crate::__name!($name), ($value) as f64);
        }
    };
}

/// Marks this moment on the thread's lane, with a text that is formatted as by [`format!`].
///
/// ```
/// let level = 3;
/// heapline::event!("loaded level {level}");
/// ```
#[macro_export]
macro_rules! event {
    ($($text:tt)+) => {
        if $crate::__private::is_recording() {
            $crate::__private::mark(&::core::format_args!($($text)+));
        }
    };
}

// The macros from here on are for those above alone, and may change in any release.

#[doc(hidden)]
#[macro_export]
macro_rules! __name {
    ($name:literal) => {{
        static HEAPLINE_NAME: $crate::__private::Name = $crate::__private::Name::new($name);
        HEAPLINE_NAME.id()
    }};
    ($name:expr) => {
        $crate::__private::Name::id_of(&$name)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __zone_site {
    () => {
        $crate::__zone_site!(@::core::option::Option::None)
    };
    (@$colour:expr) => {{
        static HEAPLINE_SITE: $crate::__private::ZoneSite = $crate::__private::ZoneSite::new(::core::file!(), ::core::line!(), $colour);
        &HEAPLINE_SITE
    }};
    ($colour:expr) => {
        $crate::__zone_site!(@::core::option::Option::Some($colour))
    };
}

/// What the `profile` attribute puts at the top of a function.
#[doc(hidden)]
#[macro_export]
macro_rules! __function_zone {
    () => {
        let _heapline_zone =
            $crate::__zone_site!().begin(|| $crate::__private::enclosing_function(|| ()));
    };
}
