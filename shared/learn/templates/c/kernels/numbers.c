/* Arithmetic that needs no C library. */

#include <stddef.h>
#include <stdint.h>

/* Each product is rounded by itself, so that every processor gives the same codes. GCC is also kept
 * from turning a loop into a call to the C library. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off", "no-tree-loop-distribute-patterns")
#endif

/* A model calls only some of these functions. The others take no flash. */
#if defined(__GNUC__)
#define KERNEL static __attribute__((unused, noinline))
#define HELPER static inline __attribute__((unused, always_inline))
#else
#define KERNEL static
#define HELPER static inline
#endif

#define LN_2 0.69314718f
#define EXPONENT_MASK 0x7f800000u
#define MAGNITUDE_MASK 0x7fffffffu

union number {
    float value;
    uint32_t bits;
};

HELPER uint32_t bits_of(float value) {
    union number number;
    number.value = value;
    return number.bits;
}

HELPER float float_of(uint32_t bits) {
    union number number;
    number.bits = bits;
    return number.value;
}

/* These two read the bits, because -ffast-math removes a comparison with NaN. */
HELPER int is_nan(float value) {
    return (bits_of(value) & MAGNITUDE_MASK) > EXPONENT_MASK;
}

HELPER int is_finite(float value) {
    return (bits_of(value) & EXPONENT_MASK) != EXPONENT_MASK;
}

HELPER float magnitude(float value) {
    return float_of(bits_of(value) & MAGNITUDE_MASK);
}

HELPER float larger(float a, float b) {
    return a > b ? a : b;
}

HELPER float smaller(float a, float b) {
    return a < b ? a : b;
}

/* NaN becomes `least`. */
HELPER float clamp(float value, float least, float most) {
    return smaller(larger(value, least), most);
}

/* Of a positive number. It is finite for any input. */
KERNEL float logarithm(float value) {
    /* value = 2^power * rest, where rest is within a factor of sqrt(2) of 1. */
    const uint32_t root_of_half = 0x3f3504f3u;
    const uint32_t shifted = (bits_of(value) & MAGNITUDE_MASK) + (0x3f800000u - root_of_half);
    const float power = (float)((int32_t)(shifted >> 23) - 127);
    const float rest = float_of((shifted & 0x007fffffu) + root_of_half);

    /* ln(rest) = 2 artanh(s), by its series. */
    const float s = (rest - 1.0f) / (rest + 1.0f);
    const float t = s * s;
    return power * LN_2 + 2.0f * s * (1.0f + t * (1.0f / 3 + t * (1.0f / 5 + t * (1.0f / 7))));
}

/* Of a number from -80 to 80. */
KERNEL float exponential(float value) {
    const uint32_t biased_power = (uint32_t)(value / LN_2 + 127.5f);
    const float rest = value - ((float)biased_power - 127.0f) * LN_2;
    float series = 1.0f;
    for (int term = 7; term > 0; term--) {
        series = 1.0f + series * rest / (float)term;
    }
    return series * float_of(biased_power << 23);
}

KERNEL float square_root(float value) {
    if (value <= 0.0f) {
        return 0.0f;
    }
    /* Halving the exponent comes within 6%, and each of Newton's steps doubles the digits. */
    float root = float_of((bits_of(value) >> 1) + 0x1fc00000u);
    for (int step = 0; step < 3; step++) {
        root = 0.5f * (root + value / root);
    }
    return root;
}

/* The sine of so many whole turns, from -1 to 100. */
KERNEL float sine_of_turns(float turns) {
    const float angle = 6.2831853f * (turns + 1.0f - (float)(int32_t)(turns + 1.5f));
    float series = 1.0f;
    for (int term = 16; term > 0; term -= 2) {
        series = 1.0f - series * angle * angle / (float)(term * (term + 1));
    }
    return angle * series;
}
