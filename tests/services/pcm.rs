//! Clips cut from a live recorder.

use crate::support::{
    Scratch, edge, field,
    sound::{KINDS, pcm, wav, whistle},
};

/// Thirty whistles, each in a clip of its own.
fn recording() -> Vec<i16> {
    let clip = |number| {
        let mut samples = whistle(number);
        samples.resize(4000, 0);
        samples
    };
    (90..120).flat_map(clip).collect()
}

#[test]
fn each_clip_of_a_live_stream_is_a_sample_and_a_dead_microphone_is_marked() {
    let scratch = Scratch::with_whistles();
    let cloud = scratch.cloud("");
    let mut samples = recording();
    samples.extend([0; 4100]);
    let stereo: Vec<i16> = samples.iter().flat_map(|&sample| [sample; 2]).collect();
    scratch.write("stereo.raw", pcm(&stereo));

    // The recorder stays open, so the clips cannot have waited for its end.
    scratch.shell("mkfifo microphone").ok();
    let _recorder = crate::support::Process::spawn(
        scratch.script("exec > microphone; cat stereo.raw; exec sleep 600"),
    );
    let mut agent =
        scratch.spawn(&edge(&cloud.url, "--input microphone --pcm S16_LE --channels 2"));
    let lines = agent.lines(31);
    assert_eq!(field(&lines[..30], "label"), KINDS.repeat(10));
    assert_eq!(field(&lines[29..], "suspect"), ["null", "missing"]);
    agent.stop().ok();
    assert_eq!(scratch.results(&cloud).len(), 31);

    let codes = |flags: &str| scratch.run(&format!("edge --model model --print-codes {flags}"));
    assert_eq!(
        codes("--input stereo.raw --pcm s16le --channels 2 --hop 2000").ok().lines().len(),
        61
    );
    scratch.write("header.raw", wav(&samples));
    codes("--input header.raw --pcm s16le").refused(&["-t raw"]);
}

#[test]
fn a_stream_at_another_rate_is_resampled() {
    let scratch = Scratch::with_whistles();
    let cloud = scratch.cloud("");
    let thrice: Vec<i16> = recording().into_iter().flat_map(|sample| [sample; 3]).collect();
    scratch.write("fast.raw", pcm(&thrice));
    let agent = edge(&cloud.url, "--input - --pcm s16le --sample-rate 24000");
    let lines = scratch.shell(&format!("cat fast.raw | sidewire {agent}")).ok().lines();
    assert_eq!(field(&lines, "label"), KINDS.repeat(10));
}
