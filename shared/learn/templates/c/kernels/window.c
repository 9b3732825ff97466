/* The front ends of a sensor window. They read it where it lies, so it is never copied. */

/* Reading t of a channel is at input + t * stride. */
struct channel {
    uint32_t input;
    uint32_t stride;
    float centre;
    float gain;
};

struct window_shape {
    uint32_t channels;
    uint32_t length;
    float reach;
};

struct spectrum_shape {
    /* Frames of `frame` readings cover the window evenly. Zeros make each up to `padded`. */
    uint32_t frames;
    uint32_t frame;
    uint32_t padded;
    uint32_t bands;
    float least_power;
};

HELPER float reading_at(const float *x, struct channel channel, size_t time, float reach) {
    const struct scale scale = {channel.centre, channel.gain};
    return standardised(x[channel.input + time * channel.stride], scale, reach);
}

enum statistic { MEAN, LOG_VARIANCE, LEAST, MOST, SKEW };

/* Each statistic in turn, for every channel. */
KERNEL void describe_channels(float *out, const float *x, const struct channel *channels,
                              const struct window_shape *shape, float least_variance) {
    const size_t count = shape->channels;
    const float length = (float)shape->length;
    const float reach = shape->reach;
    for (size_t at = 0; at < count; at++) {
        const struct channel channel = channels[at];
        float sum = 0.0f;
        float least = reach;
        float most = -reach;
        for (size_t time = 0; time < shape->length; time++) {
            const float reading = reading_at(x, channel, time, reach);
            sum += reading;
            least = smaller(least, reading);
            most = larger(most, reading);
        }
        const float mean = sum / length;

        float squares = 0.0f;
        float cubes = 0.0f;
        for (size_t time = 0; time < shape->length; time++) {
            const float centred = reading_at(x, channel, time, reach) - mean;
            squares += centred * centred;
            cubes += centred * centred * centred;
        }
        const float variance = squares / length + least_variance;

        out[MEAN * count + at] = mean;
        out[LOG_VARIANCE * count + at] = logarithm(variance);
        out[LEAST * count + at] = least;
        out[MOST * count + at] = most;
        out[SKEW * count + at] = cubes / length / (variance * square_root(variance));
    }
}

/* The log power of each channel in each band. `scratch` has room for two padded frames. */
KERNEL void band_powers(float *out, const float *x, const struct channel *channels,
                        const struct window_shape *shape, const float *statistics,
                        const struct spectrum_shape *spectrum, const float *taper,
                        const struct turn *turns, const uint32_t *edges, float *scratch) {
    float *const real = scratch;
    float *const imaginary = scratch + spectrum->padded;
    const size_t gaps = spectrum->frames > 1 ? spectrum->frames - 1 : 1;
    for (size_t at = 0; at < shape->channels; at++, out += spectrum->bands) {
        const float mean = statistics[MEAN * shape->channels + at];
        for (size_t band = 0; band < spectrum->bands; band++) {
            out[band] = 0.0f;
        }
        for (size_t frame = 0; frame < spectrum->frames; frame++) {
            const size_t start = frame * (shape->length - spectrum->frame) / gaps;
            for (size_t time = 0; time < spectrum->padded; time++) {
                real[time] = 0.0f;
                if (time < spectrum->frame) {
                    const float reading = reading_at(x, channels[at], start + time, shape->reach);
                    real[time] = (reading - mean) * taper[time];
                }
            }
            fft(real, imaginary, spectrum->padded, turns);
            for (size_t band = 0; band < spectrum->bands; band++) {
                for (size_t bin = edges[band]; bin < edges[band + 1]; bin++) {
                    out[band] += real[bin] * real[bin] + imaginary[bin] * imaginary[bin];
                }
            }
        }
        for (size_t band = 0; band < spectrum->bands; band++) {
            out[band] = logarithm(out[band] / (float)spectrum->frames + spectrum->least_power);
        }
    }
}

/* The correlation of each pair of channels, times the length. `scratch` has room for two numbers
 * for each channel. */
KERNEL void correlate(float *out, const float *x, const struct channel *channels,
                      const struct window_shape *shape, const float *statistics, float *scratch) {
    const size_t count = shape->channels;
    float *const gains = scratch;
    float *const units = scratch + count;
    for (size_t at = 0; at < count; at++) {
        gains[at] = exponential(-0.5f * statistics[LOG_VARIANCE * count + at]);
    }
    for (size_t pair = 0; pair < count * (count - 1) / 2; pair++) {
        out[pair] = 0.0f;
    }
    for (size_t time = 0; time < shape->length; time++) {
        for (size_t at = 0; at < count; at++) {
            const float reading = reading_at(x, channels[at], time, shape->reach);
            units[at] = (reading - statistics[MEAN * count + at]) * gains[at];
        }
        float *pair = out;
        for (size_t first = 0; first < count; first++) {
            for (size_t second = first + 1; second < count; second++) {
                *pair++ += units[first] * units[second];
            }
        }
    }
}

/* The sum of each channel's centred readings over each of some equal stretches of time. */
KERNEL void follow_course(float *out, const float *x, const struct channel *channels,
                          const struct window_shape *shape, const float *statistics,
                          size_t segments) {
    for (size_t at = 0; at < shape->channels; at++, out += segments) {
        const float mean = statistics[MEAN * shape->channels + at];
        for (size_t segment = 0; segment < segments; segment++) {
            out[segment] = 0.0f;
        }
        for (size_t time = 0; time < shape->length; time++) {
            const float reading = reading_at(x, channels[at], time, shape->reach);
            out[time * segments / shape->length] += reading - mean;
        }
    }
}

/* For each channel: the mean, the slope, the mean of the last quarter, and the last reading. */
KERNEL void follow_trend(float *out, const float *x, const struct channel *channels,
                         const struct window_shape *shape) {
    const float length = (float)shape->length;
    const size_t recent = shape->length / 4;
    for (size_t at = 0; at < shape->channels; at++) {
        float sum = 0.0f;
        float moment = 0.0f;
        float recent_sum = 0.0f;
        float reading = 0.0f;
        for (size_t time = 0; time < shape->length; time++) {
            reading = reading_at(x, channels[at], time, shape->reach);
            sum += reading;
            moment += reading * (2.0f * (float)time + 1.0f - length);
            recent_sum += time + recent >= shape->length ? reading : 0.0f;
        }
        *out++ = sum / length;
        *out++ = moment / (length * length);
        *out++ = recent_sum / (float)recent;
        *out++ = reading;
    }
}
