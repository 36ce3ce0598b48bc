// Reads payloads from standard input, one on each line, and checks `metadata.region` of each with
// simdjson's On-Demand reader for about argv[1] nanoseconds. Prints the count and the CPU time.
#include <ctime>
#include <iostream>
#include <simdjson.h>

static long long thread_ns() {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int, char **argv) {
    const long long span_ns = std::stoll(argv[1]);
    const std::string_view expected = argv[2];
    std::vector<simdjson::padded_string> payloads;
    for (std::string line; std::getline(std::cin, line);) payloads.emplace_back(line);

    simdjson::ondemand::parser parser;
    auto decide_all = [&] {
        for (auto &payload : payloads) {
            auto document = parser.iterate(payload);
            if (std::string_view(document["metadata"]["region"]) != expected) std::exit(1);
        }
    };
    decide_all();
    long long count = 0, start_ns = thread_ns(), spent_ns;
    do {
        decide_all();
        count += payloads.size();
    } while ((spent_ns = thread_ns() - start_ns) < span_ns);
    std::cout << count << ' ' << spent_ns;
}
