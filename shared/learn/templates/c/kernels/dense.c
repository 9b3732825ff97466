/* Trained matrices.
 *
 * With 8-bit weights, a layer's inputs are first rounded to 16-bit levels, on a scale that suits
 * this very sample. The sums are then exact integers, with the DSP instructions or without.
 * MOST_LEVEL is low enough that no sum can overflow.
 */

/* Four outputs are summed at once, so that each input is loaded once for all of them. For every four
 * inputs, a matrix has four weights for each of the outputs. */
struct four_sums {
    float each[4];
};

#if BYTE_WEIGHTS

typedef int16_t level_type;
/* Four weights. From the lowest byte up, they are the first, third, second and fourth. */
typedef uint32_t weight_type;

HELPER int32_t byte_at(weight_type word, int shift) {
    return (int8_t)(word >> shift & 0xffu);
}

HELPER float weight_at(const weight_type *weights, size_t position) {
    return (float)byte_at(weights[position / 4], (int)(position % 2 * 16 + position % 4 / 2 * 8));
}

/* The size of a level that suits `values` too, if `step` suits those before them. */
KERNEL float level_step(const float *values, size_t count, float step) {
    uint32_t largest = bits_of(1e-20f);
    for (size_t at = 0; at < count; at++) {
        const uint32_t size = bits_of(values[at]) & MAGNITUDE_MASK;
        largest = size > largest ? size : largest;
    }
    return larger(step, float_of(largest) / (float)MOST_LEVEL);
}

KERNEL void to_levels(level_type *levels, const float *values, size_t count, float step) {
    const float gain = 1.0f / step;
    for (size_t at = 0; at < count; at++) {
        /* A positive number is truncated downwards, so this rounds to the nearest. The 2^16 that
         * makes it positive is lost with the upper bits. */
        levels[at] = (level_type)(int32_t)(values[at] * gain + 65536.5f);
    }
}

#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && \
    !defined(__ARM_BIG_ENDIAN) && !defined(SIDEWIRE_PORTABLE)

/* SXTB16 widens two of a word's weights, and SMLAD adds their products with two levels. */
#define ADD_PRODUCTS(sum, word)                        \
    "sxtb16 %[two_weights], " word "\n\t"              \
    "smlad " sum ", %[two_weights], %[front], " sum "\n\t" \
    "sxtb16 %[two_weights], " word ", ror #8\n\t"      \
    "smlad " sum ", %[two_weights], %[back], " sum "\n\t"

HELPER void add_up(int32_t sums[4], const level_type *levels, const weight_type *weights,
                   const weight_type *end) {
    uint32_t front, back, one_word, other_word, two_weights;
    __asm__("1:\n\t"
            "ldrd %[front], %[back], [%[levels]], #8\n\t"
            "ldrd %[one_word], %[other_word], [%[weights]], #8\n\t"
            ADD_PRODUCTS("%[first]", "%[one_word]")
            ADD_PRODUCTS("%[second]", "%[other_word]")
            "ldrd %[one_word], %[other_word], [%[weights]], #8\n\t"
            ADD_PRODUCTS("%[third]", "%[one_word]")
            ADD_PRODUCTS("%[fourth]", "%[other_word]")
            "cmp %[weights], %[end]\n\t"
            "bne 1b"
            : [first] "+&r"(sums[0]), [second] "+&r"(sums[1]), [third] "+&r"(sums[2]),
              [fourth] "+&r"(sums[3]), [levels] "+&r"(levels), [weights] "+&r"(weights),
              [front] "=&r"(front), [back] "=&r"(back), [one_word] "=&r"(one_word),
              [other_word] "=&r"(other_word), [two_weights] "=&r"(two_weights)
            : [end] "r"(end)
            : "cc", "memory");
}

#else

HELPER int32_t products(weight_type word, const level_type *levels) {
    return byte_at(word, 0) * levels[0] + byte_at(word, 16) * levels[1] +
           byte_at(word, 8) * levels[2] + byte_at(word, 24) * levels[3];
}

HELPER void add_up(int32_t sums[4], const level_type *levels, const weight_type *weights,
                   const weight_type *end) {
    for (; weights != end; weights += 4, levels += 4) {
        sums[0] += products(weights[0], levels);
        sums[1] += products(weights[1], levels);
        sums[2] += products(weights[2], levels);
        sums[3] += products(weights[3], levels);
    }
}

#endif

#define WEIGHTS_A_WORD 4

HELPER struct four_sums multiply(const level_type *levels, const weight_type *weights,
                                 const weight_type *end) {
    int32_t sums[4] = {0, 0, 0, 0};
    add_up(sums, levels, weights, end);
    const struct four_sums out = {{(float)sums[0], (float)sums[1], (float)sums[2], (float)sums[3]}};
    return out;
}

#else

/* A bundle with 32-bit weights keeps them, in the same order, and rounds nothing. */
typedef float level_type;
typedef float weight_type;

HELPER float weight_at(const weight_type *weights, size_t position) {
    return weights[position];
}

HELPER float level_step(const float *values, size_t count, float step) {
    (void)values;
    (void)count;
    return larger(step, 1.0f);
}

KERNEL void to_levels(level_type *levels, const float *values, size_t count, float step) {
    for (size_t at = 0; at < count; at++) {
        levels[at] = values[at] / step;
    }
}

#define WEIGHTS_A_WORD 1

HELPER struct four_sums multiply(const level_type *levels, const weight_type *weights,
                                 const weight_type *end) {
    struct four_sums sums = {{0.0f, 0.0f, 0.0f, 0.0f}};
    for (; weights != end; weights += 16, levels += 4) {
        for (size_t at = 0; at < 16; at++) {
            sums.each[at / 4] += levels[at % 4] * weights[at];
        }
    }
    return sums;
}

#endif

enum activation { LINEAR, RELU };

/* What turns one sum into an output. */
struct unit {
    float scale;
    float bias;
};

HELPER float activated(float sum, float step, struct unit unit, float least) {
    return larger(sum * step * unit.scale + unit.bias, least);
}

/* The weights and units are padded with zeros, to multiples of four inputs and outputs. `levels`
 * and `out` have room for that padding, and what they hold there does not matter. */
KERNEL void dense(float *out, size_t outputs, const level_type *levels, size_t inputs, float step,
                  const weight_type *weights, const struct unit *units,
                  enum activation activation) {
    const float least = activation == RELU ? 0.0f : -3e38f;
    const size_t words = (inputs + 3) / 4 * (16 / WEIGHTS_A_WORD);
    for (const float *const end = out + outputs; out < end; out += 4, units += 4, weights += words) {
        const struct four_sums sums = multiply(levels, weights, weights + words);
        out[0] = activated(sums.each[0], step, units[0], least);
        out[1] = activated(sums.each[1], step, units[1], least);
        out[2] = activated(sums.each[2], step, units[2], least);
        out[3] = activated(sums.each[3], step, units[3], least);
    }
}
