/* The layers of a table's numbers and categories, and the code at the end. */

KERNEL void copy(float *out, const float *values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        out[at] = values[at];
    }
}

KERNEL void gather(float *out, const float *values, const uint32_t *positions, size_t count) {
    for (size_t at = 0; at < count; at++) {
        out[at] = values[positions[at]];
    }
}

KERNEL void flag_missing(float *out, const float *values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        out[at] = is_nan(values[at]) ? 1.0f : 0.0f;
    }
}

struct scale {
    float centre;
    float gain;
};

/* It is finite for any value, and so is all that follows it. */
HELPER float standardised(float value, struct scale scale, float reach) {
    const float scaled = (value - scale.centre) * scale.gain;
    return is_nan(scaled) ? 0.0f : clamp(scaled, -reach, reach);
}

KERNEL void standardise(float *out, const float *values, size_t count, const struct scale *scales,
                        float reach) {
    for (size_t at = 0; at < count; at++) {
        out[at] = standardised(values[at], scales[at], reach);
    }
}

struct ramp {
    uint32_t position;
    float centre;
    float slope;
};

KERNEL void climb_ramps(float *out, const float *values, size_t count, const struct ramp *ramps,
                        float height) {
    for (size_t at = 0; at < count; at++) {
        const struct ramp ramp = ramps[at];
        out[at] = clamp((values[ramp.position] - ramp.centre) * ramp.slope, -height, height);
    }
}

/* An input that holds a category, or one item of a set. */
struct slot {
    uint32_t input;
    /* Its column's tokens are from the first up to, but not including, the end. */
    uint32_t first_token;
    uint32_t end_token;
    /* What NaN stands for. It is 0 if training had no missing value. */
    uint32_t missing_token;
};

/* The sum of the table's rows for the tokens in `x`. A number that is none of its column's tokens
 * counts as token 0, whose row is zeros. */
KERNEL void embed(float *out, size_t width, const float *x, const struct slot *slots, size_t count,
                  const weight_type *table, const float *scales) {
    for (size_t column = 0; column < width; column++) {
        out[column] = 0.0f;
    }
    for (const struct slot *slot = slots; slot < slots + count; slot++) {
        const float value = x[slot->input];
        size_t token = 0;
        if (is_nan(value)) {
            token = slot->missing_token;
        } else if (value >= (float)slot->first_token && value < (float)slot->end_token) {
            token = (size_t)value;
        }
        for (size_t column = 0; column < width; column++) {
            out[column] += weight_at(table, token * width + column) * scales[column];
        }
    }
}

KERNEL void squash(float *out, const float *values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        out[at] = 1.0f - 2.0f / (exponential(2.0f * clamp(values[at], -10.0f, 10.0f)) + 1.0f);
    }
}

/* The bits of the first symbol with the highest score, each as the centre of its cell. */
KERNEL void spell_best(float *out, const float *scores, size_t bits) {
    size_t best = 0;
    for (size_t symbol = 1; symbol < (size_t)1 << bits; symbol++) {
        best = scores[symbol] > scores[best] ? symbol : best;
    }
    for (size_t at = 0; at < bits; at++) {
        out[at] = (float)(best >> (bits - 1 - at) & 1u) - 0.5f;
    }
}

/* Each feature falls in one of 2^bits equal cells from -1 to 1, and the cells' numbers are packed
 * most significant bit first. With 32 bits, a feature is sent as it is. */
KERNEL void pack(uint8_t *code, const float *features, size_t count, size_t bits) {
    size_t written = 0;
    for (size_t at = 0; at < count; at++) {
        uint32_t word = bits_of(features[at]);
        if (bits < 32) {
            const float cells = (float)(1u << bits);
            word = (uint32_t)clamp((features[at] + 1.0f) / 2.0f * cells, 0.0f, cells - 1.0f);
        }
        for (size_t left = bits; left > 0; left--, written++) {
            const uint32_t before = written % 8 == 0 ? 0u : code[written / 8];
            code[written / 8] = (uint8_t)(before | (word >> (left - 1) & 1u) << (7 - written % 8));
        }
    }
}
