// The peer: POMCP (Silver and Veness, 2010) for RockSample, as an engineer would write it by hand, with the preferred
// actions of planning_problems.py. Arguments: the grid's size, the simulations, then each rock's x and y.
// It searches once from the start, and prints the seconds that this took.
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <vector>

enum { NORTH, SOUTH, EAST, WEST, SAMPLE, CHECK };
constexpr int DEPTH = 90, PRIOR_VISITS = 10, MOST_ROCKS = 16;
constexpr double DISCOUNT = 0.95, EXPLORATION = 20, PRIOR_VALUE = 30;

struct Rock { int x, y; };
struct State { int x, y; std::array<bool, MOST_ROCKS> good; std::array<double, MOST_ROCKS> chance; };
struct Node;
struct Edge { int visits = 0; double value = 0; std::unique_ptr<Node> child[2]; };
struct Node { int visits = 0; std::vector<Edge> edges; };

int size;
std::vector<Rock> rocks;
std::vector<double> accuracy;  // By cell and rock.
std::mt19937_64 generator(0);
double uniform() { return (generator() >> 11) * 0x1p-53; }

int rock_under(const State &s) {
    for (size_t i = 0; i < rocks.size(); i++)
        if (rocks[i].x == s.x && rocks[i].y == s.y) return i;
    return -1;
}

double step(State &s, int action, bool &reading) {
    reading = false;
    if (action == EAST) return ++s.x == size ? 10 : 0;
    if (action == NORTH) return s.y == size - 1 ? -100 : (s.y++, 0);
    if (action == SOUTH) return s.y == 0 ? -100 : (s.y--, 0);
    if (action == WEST) return s.x == 0 ? -100 : (s.x--, 0);
    int i = action == SAMPLE ? rock_under(s) : action - CHECK;
    if (i < 0) return -100;
    if (action == SAMPLE) {
        double reward = s.good[i] ? 10 : -10;
        s.good[i] = false, s.chance[i] = 0;
        return reward;
    }
    double right = accuracy[(s.x * size + s.y) * rocks.size() + i];
    reading = (uniform() < right) == s.good[i];
    double likelihood = reading ? right : 1 - right, good = s.chance[i] * likelihood;
    s.chance[i] = good / (good + (1 - s.chance[i]) * (1 - likelihood));
    return 0;
}

int preferred(const State &s, int *actions) {
    int here = rock_under(s), count = 0;
    if (here >= 0 && s.chance[here] > 0.35) return actions[0] = s.chance[here] > 0.9 ? SAMPLE : CHECK + here, 1;
    bool heads[4] = {};
    for (size_t i = 0; i < rocks.size(); i++) {
        if (s.chance[i] <= 0.35) continue;
        heads[NORTH] |= rocks[i].y > s.y, heads[SOUTH] |= rocks[i].y < s.y;
        heads[EAST] |= rocks[i].x > s.x, heads[WEST] |= rocks[i].x < s.x;
        if (s.chance[i] < 0.65) actions[count++] = CHECK + i;
    }
    for (int move = 0; move < 4; move++)
        if (heads[move]) actions[count++] = move;
    if (!count) actions[count++] = EAST;
    return count;
}

double simulate(State &s, std::unique_ptr<Node> &node, int depth) {
    if (depth == DEPTH || s.x == size) return 0;
    int actions[CHECK + MOST_ROCKS];
    bool reading;
    if (!node) {
        node = std::make_unique<Node>();
        node->edges.resize(CHECK + rocks.size());
        for (int i = preferred(s, actions); i--;)
            node->edges[actions[i]].visits = PRIOR_VISITS, node->edges[actions[i]].value = PRIOR_VALUE;
        double total = 0, weight = 1;
        for (; depth < DEPTH && s.x < size; depth++, weight *= DISCOUNT) {
            int count = preferred(s, actions);
            total += weight * step(s, actions[int(uniform() * count)], reading);
        }
        return total;
    }
    int chosen = 0;
    double highest = -1e300, logarithm = std::log(++node->visits);
    for (size_t a = 0; a < node->edges.size(); a++) {
        const Edge &edge = node->edges[a];
        double bound = edge.visits ? edge.value + EXPLORATION * std::sqrt(logarithm / edge.visits) : 1e300;
        if (bound > highest) chosen = a, highest = bound;
    }
    Edge &edge = node->edges[chosen];
    double earned = step(s, chosen, reading);
    earned += DISCOUNT * simulate(s, edge.child[reading], depth + 1);
    edge.value += (earned - edge.value) / ++edge.visits;
    return earned;
}

int main(int count, char **arguments) {
    size = std::atoi(arguments[1]);
    for (int i = 3; i < count; i += 2) rocks.push_back({std::atoi(arguments[i]), std::atoi(arguments[i + 1])});
    for (int cell = 0; cell < size * size; cell++)
        for (Rock rock : rocks)
            accuracy.push_back((1 + std::exp2(-std::hypot(cell / size - rock.x, cell % size - rock.y) / 20)) / 2);
    auto began = std::chrono::steady_clock::now();
    std::unique_ptr<Node> root;
    for (int left = std::atoi(arguments[2]); left--;) {
        State s{0, size / 2};
        for (size_t i = 0; i < rocks.size(); i++) s.good[i] = uniform() < 0.5, s.chance[i] = 0.5;
        simulate(s, root, 0);
    }
    std::printf("%g\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
