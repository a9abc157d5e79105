// For the compiler to chew on: a few of the standard library's templates.
#include <map>
#include <string>
#include <vector>

std::vector<std::string> repeated(const std::vector<std::string> &words) {
    std::map<std::string, int> counts;
    for (const auto &word : words) counts[word]++;
    std::vector<std::string> found;
    for (const auto &[word, count] : counts)
        if (count > 1) found.push_back(word + ": " + std::to_string(count));
    return found;
}
