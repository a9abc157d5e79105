# Takes paths apart and counts them, with bash's built-in commands alone.
declare -A counts
count() {
    local folder=${1%/*} name=${1##*/}
    [[ $name = *.txt ]] && counts[$folder]=$((${counts[$folder]:-0} + 1))
}
for ((i = 0; i < 20000; i++)); do
    printf -v path '/home/user%d/notes-%d.txt' $((i * 7919 % 500)) $i
    count "$path"
done
echo ${#counts[@]}
