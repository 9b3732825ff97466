/* The front end of sound and vibration. It keeps one frame of samples, and the spectrogram.
 *
 * A clip is measured from its own mean, which is known only at its end. Under Hann's taper an
 * offset moves just the real parts of a spectrum's first two bins, so those wait until then.
 */

#define WAITING_BINS 2
/* Filtering can take samples that run from -1 to 1 this far. */
#define OVERSHOOT 4.0f
#define SPECTROGRAM (MEL_FRAMES * MEL_BANDS)

/* A band's filter, in bins: 1 at its centre, and 0 so far below and above it. */
struct triangle {
    float centre;
    float below;
    float above;
};

struct mel_tables {
    const float *taper;
    const struct turn *turns;
    const struct triangle *filters;
};

/* What is known of a clip's samples, apart from the missing ones. It starts as zeros. */
struct survey {
    uint32_t present;
    /* Whether any two differ. */
    uint32_t varies;
    /* Whether any is beyond OVERSHOOT, and whether any of the others is not a whole number. */
    uint32_t has_loud;
    uint32_t has_fraction;
    /* The first. The others are held less it, so that a large offset costs no precision. */
    float origin;
    float sum;
};

/* A clip starts when `heard` and `survey` are zeros. */
struct clip {
    /* The samples so far, missing ones included. */
    uint32_t heard;
    struct survey survey;
    /* Frames overlap by half, and sample t is at t % MEL_FRAME. */
    float recent[MEL_FRAME];
    float waiting[MEL_FRAMES][WAITING_BINS];
    /* Frames x bands: powers until the clip ends, and then their logarithms. The peak follows. */
    float spectrogram[SPECTROGRAM + 1];
};

HELPER float height_at(struct triangle filter, size_t bin) {
    const float offset = (float)bin - filter.centre;
    return larger(1.0f + smaller(offset / filter.below, -offset / filter.above), 0.0f);
}

HELPER void empty_survey(struct survey *survey) {
    survey->present = 0;
    survey->varies = 0;
    survey->has_loud = 0;
    survey->has_fraction = 0;
    survey->origin = 0.0f;
    survey->sum = 0.0f;
}

/* A sample that is NaN or infinite is missing. */
KERNEL void add_to_survey(struct survey *survey, const float *samples, size_t count) {
    for (const float *sample = samples; sample < samples + count; sample++) {
        if (!is_finite(*sample)) {
            continue;
        }
        if (survey->present++ == 0) {
            survey->origin = *sample;
        }
        const float whole = (float)(int32_t)clamp(*sample, -OVERSHOOT, OVERSHOOT);
        survey->has_fraction |= magnitude(*sample - whole) > 0.0f;
        survey->has_loud |= magnitude(*sample) > OVERSHOOT;
        survey->varies |= magnitude(*sample - survey->origin) > 0.0f;
        survey->sum += *sample - survey->origin;
    }
}

HELPER float mean_so_far(const struct survey *survey) {
    return survey->present > 0 ? survey->sum / (float)survey->present : 0.0f;
}

/* `scratch` has room for two frames. */
KERNEL void append_sample(struct clip *clip, float sample, const struct mel_tables *tables,
                          float *scratch) {
    clip->recent[clip->heard++ % MEL_FRAME] = sample;
    if (clip->heard < MEL_FRAME || clip->heard % (MEL_FRAME / 2) != 0) {
        return;
    }
    const size_t frame = (clip->heard - MEL_FRAME) / (MEL_FRAME / 2);
    float *const real = scratch;
    float *const imaginary = scratch + MEL_FRAME;
    for (size_t time = 0; time < MEL_FRAME; time++) {
        real[time] = clip->recent[(clip->heard + time) % MEL_FRAME] * tables->taper[time];
    }
    fft(real, imaginary, MEL_FRAME, tables->turns);
    for (size_t bin = 0; bin < WAITING_BINS; bin++) {
        clip->waiting[frame][bin] = real[bin];
        real[bin] = 0.0f;
    }

    for (size_t band = 0; band < MEL_BANDS; band++) {
        const struct triangle filter = tables->filters[band];
        const size_t first = (size_t)larger(filter.centre - filter.below, 0.0f);
        const size_t last = (size_t)smaller(filter.centre + filter.above, (float)(MEL_FRAME / 2));
        float power = 0.0f;
        for (size_t bin = first; bin <= last; bin++) {
            power += height_at(filter, bin) *
                     (real[bin] * real[bin] + imaginary[bin] * imaginary[bin]);
        }
        clip->spectrogram[frame * MEL_BANDS + band] = power;
    }
}

/* The clip must have room. A missing sample becomes the mean so far, this piece included. That is
 * silence if the piece is the whole clip, and near it otherwise. */
KERNEL void take_piece(struct clip *clip, const float *samples, size_t count,
                       const struct mel_tables *tables, float *scratch) {
    add_to_survey(&clip->survey, samples, count);
    const float silence = mean_so_far(&clip->survey);
    for (const float *sample = samples; sample < samples + count; sample++) {
        const float relative = is_finite(*sample) ? *sample - clip->survey.origin : silence;
        append_sample(clip, relative, tables, scratch);
    }
}

/* Whether a whole clip has two samples that differ. */
KERNEL int has_sound(const float *samples) {
    struct survey survey;
    empty_survey(&survey);
    add_to_survey(&survey, samples, MEL_LENGTH);
    return survey.varies != 0;
}

HELPER void empty_clip(struct clip *clip) {
    clip->heard = 0;
    empty_survey(&clip->survey);
}

/* Fills the rest of the clip with silence, and completes its spectrogram. */
KERNEL void end_clip(struct clip *clip, const struct mel_tables *tables, float *scratch) {
    const float mean = mean_so_far(&clip->survey);
    while (clip->heard < MEL_LENGTH) {
        append_sample(clip, mean, tables, scratch);
    }

    /* As on the edge, loud or whole numbers are PCM, whose full scale is 32768. */
    const int is_pcm = MEL_HAS_FULL_SCALE && (clip->survey.has_loud || !clip->survey.has_fraction);
    const float gain = is_pcm ? 1.0f / (32768.0f * 32768.0f) : 1.0f;
    float peak = MEL_LEAST_PEAK;
    for (size_t frame = 0; frame < MEL_FRAMES; frame++) {
        /* The spectrum of the taper is 1 at bin 0, and -1/2 at bin 1. */
        const float at_0 = clip->waiting[frame][0] - mean;
        const float at_1 = clip->waiting[frame][1] + 0.5f * mean;
        for (size_t band = 0; band < MEL_BANDS; band++) {
            const struct triangle filter = tables->filters[band];
            float *const power = &clip->spectrogram[frame * MEL_BANDS + band];
            *power += height_at(filter, 0) * at_0 * at_0 + height_at(filter, 1) * at_1 * at_1;
            *power = logarithm(gain * *power + MEL_LEAST_POWER) / MEL_NATS;
            peak = larger(peak, *power);
        }
    }
    for (size_t at = 0; at < SPECTROGRAM; at++) {
        const float relative = clip->spectrogram[at] - peak + MEL_AT_PEAK;
        clip->spectrogram[at] = clamp(relative, MEL_AT_SILENCE, MEL_AT_PEAK);
    }
    clip->spectrogram[SPECTROGRAM] = peak;
}

/* A padded convolution over frames x channels, with ReLU. */
KERNEL void convolve(float *out, size_t filters, const float *values, size_t frames,
                     size_t channels, level_type *levels, const weight_type *weights,
                     const struct unit *units) {
    const float step = level_step(values, frames * channels, 0.0f);
    for (size_t centre = 0; centre < frames; centre += LISTENER_STRIDE, out += filters) {
        for (size_t tap = 0; tap < LISTENER_TAPS; tap++) {
            level_type *const patch = levels + tap * channels;
            /* Before the first frame, this wraps round to past the last. */
            const size_t frame = centre + tap - LISTENER_TAPS / 2;
            if (frame < frames) {
                to_levels(patch, values + frame * channels, channels, step);
            } else {
                for (size_t channel = 0; channel < channels; channel++) {
                    patch[channel] = 0;
                }
            }
        }
        dense(out, filters, levels, LISTENER_TAPS * channels, step, weights, units, RELU);
    }
}

KERNEL void pool_frames(float *means, float *maxima, const float *values, size_t frames,
                        size_t channels) {
    for (size_t channel = 0; channel < channels; channel++) {
        float sum = 0.0f;
        float most = values[channel];
        for (size_t frame = 0; frame < frames; frame++) {
            sum += values[frame * channels + channel];
            most = larger(most, values[frame * channels + channel]);
        }
        means[channel] = sum / (float)frames;
        maxima[channel] = most;
    }
}

/* Every band's mean, then deviation, then maximum, then mean absolute change. */
KERNEL void describe_bands(float *out, const float *spectrogram) {
    float *const means = out;
    float *const deviations = out + MEL_BANDS;
    float *const maxima = out + 2 * MEL_BANDS;
    float *const changes = out + 3 * MEL_BANDS;
    pool_frames(means, maxima, spectrogram, MEL_FRAMES, MEL_BANDS);
    for (size_t band = 0; band < MEL_BANDS; band++) {
        float squares = 0.0f;
        float change = 0.0f;
        float before = spectrogram[band];
        for (size_t frame = 0; frame < MEL_FRAMES; frame++) {
            const float value = spectrogram[frame * MEL_BANDS + band];
            squares += (value - means[band]) * (value - means[band]);
            change += magnitude(value - before);
            before = value;
        }
        deviations[band] = LISTENER_DEVIATION_GAIN * square_root(squares / (float)MEL_FRAMES);
        changes[band] = LISTENER_CHANGE_GAIN * change / (float)(MEL_FRAMES - 1);
    }
}
