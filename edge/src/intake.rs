//! The threads that accept samples: one reads, and one runs f and commits to the spool.

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::Duration,
};

use anyhow::Result;
use sidewire_proto::Samples;

use crate::{
    agent::Agent,
    input::{Group, Input},
    lock,
    model::Model,
    offline::Accepted,
    options::WhenFull,
};

/// The numbers of X that wait for f, at most.
const WAITING_NUMBERS: usize = 1 << 18;
const SAMPLES_A_GROUP: usize = 256;
const SAMPLES_A_COMMIT: usize = 4096;
/// How often a full disk is tried again.
const RETRY: Duration = Duration::from_millis(200);

/// Opens the input. A file that this spool has met goes on after the samples that it took.
pub(crate) fn open(agent: &Agent, path: &Path) -> Result<Input> {
    let open = || Input::open(path, &agent.options, &agent.model());
    let (mut input, known) = (open()?, lock(&agent.spool).state().file);
    if let Some(file) = known.filter(|_| !input.is_live() && !agent.options.again) {
        let same = input.skip(file.samples) == Some(file.fingerprint);
        let taken = if same { lock(&agent.spool).taken_from_file() } else { None };
        if taken != Some(file.samples) {
            input = open()?;
            input.skip(taken.unwrap_or(0));
        }
        if let Some(taken) = taken {
            tracing::info!(
                "{}: going on after the {taken} samples that this spool has taken. --again sends them again",
                input.name()
            );
            return Ok(input);
        }
        tracing::warn!(
            "{}: it does not start with the {} samples that this spool last took from a file, so all of it is sent",
            input.name(),
            file.samples
        );
    }
    lock(&agent.spool).start_input(!input.is_live());
    Ok(input)
}

/// Accepts samples until the input ends.
pub(crate) fn run(agent: &Arc<Agent>, input: Input) -> Result<()> {
    let (live, name, width) =
        (input.is_live(), input.name().to_owned(), agent.model().manifest.x.width());
    let most =
        SAMPLES_A_GROUP.min(WAITING_NUMBERS / 4 / width).min(agent.commit_bytes() / 64).max(1);
    let size = if live { 1 } else { most };
    let ((groups, waiting), reading) = (sync_channel(4 * most / size), Arc::clone(agent));
    let reader = std::thread::Builder::new()
        .name("input".into())
        .spawn(move || read(&reading, input, size, &groups))?;
    encode(agent, &waiting, most, live)?;
    reader.join().map_err(|_| anyhow::anyhow!("the input thread failed"))??;
    if lock(&agent.spool).taken_from_file() == Some(0) {
        return Err(sidewire_data::Error::no_samples(&name, agent.model().manifest.window).into());
    }
    Ok(())
}

fn read(agent: &Agent, mut input: Input, size: usize, groups: &SyncSender<Group>) -> Result<()> {
    let mut group: Option<Group> = None;
    let mut outcome = Ok(());
    while outcome.is_ok()
        && let Some(record) = input.next()
    {
        let filling = group.get_or_insert_with(|| Group::new(agent.model()));
        outcome = record.and_then(|record| input.add(&record, filling));
        if let (Err(error), true) = (&outcome, input.is_live()) {
            tracing::warn!("skipped {error}");
            agent.metrics.skipped.inc();
            outcome = Ok(());
        }
        if group
            .take_if(|group| group.count() >= size)
            .is_some_and(|full| groups.send(full).is_err())
        {
            return Ok(());
        }
    }
    group.filter(|rest| rest.count() > 0).map(|rest| groups.send(rest));
    Ok(outcome?)
}

/// Whatever has arrived during one commit goes into the next.
fn encode(agent: &Agent, waiting: &Receiver<Group>, most: usize, live: bool) -> Result<()> {
    let more = || if live { waiting.try_recv().ok() } else { waiting.recv().ok() };
    let mut next = waiting.recv().ok();
    while let Some(model) = next.as_ref().map(|first| Arc::clone(&first.model)) {
        let (mut commit, mut bytes, mut fingerprint) = (None::<Samples>, 0, 0);
        let has_room = |commit: &Option<Samples>, bytes| {
            commit.as_ref().is_none_or(|commit| {
                commit.count() < SAMPLES_A_COMMIT && bytes < agent.commit_bytes()
            })
        };
        while has_room(&commit, bytes)
            && let Some(mut group) = next.take_if(|group| Arc::ptr_eq(&group.model, &model))
        {
            while group.count() < most
                && next.is_none()
                && let Some(later) = more()
            {
                next = group.append(later);
            }
            fingerprint = group.fingerprint;
            let samples = group.encode(commit.as_ref().map_or(0, Samples::end_seq))?;
            bytes += samples.codes.len()
                + samples.count()
                + samples.keys.iter().map(|key| key.len() + 2).sum::<usize>();
            match &mut commit {
                Some(commit) => drop(commit.append(samples)),
                None => commit = Some(samples),
            }
            next = next.or_else(more);
        }
        accept(agent, commit.unwrap_or_default(), model, fingerprint);
        next = next.or_else(|| waiting.recv().ok());
    }
    Ok(())
}

/// Waits, for as long as it takes, until the samples are on disk.
fn accept(agent: &Agent, mut samples: Samples, model: Arc<Model>, fingerprint: u64) {
    let (mut spool, mut told) = (lock(&agent.spool), false);
    loop {
        let full = spool.state().bytes >= agent.options.spool_max.as_u64() && !spool.is_empty();
        let obstacle = match (full, agent.options.when_full) {
            (true, WhenFull::Block) => None,
            (true, WhenFull::DropOldest) => match spool.drop_oldest() {
                Ok(()) => continue,
                Err(error) => Some(error),
            },
            (false, _) => match spool.append(&mut samples, &model.legend, fingerprint) {
                Ok(()) => break,
                Err(error) => Some(error),
            },
        };
        if !std::mem::replace(&mut told, true) && agent.metrics.stalls.inc().count_ones() <= 1 {
            match &obstacle {
                None => tracing::warn!(
                    "the spool is full, so the input waits. See --spool-max and --when-full"
                ),
                Some(error) => {
                    tracing::error!("cannot write to the spool, so the input waits: {error}")
                }
            }
        }
        agent.set_blocked(true);
        spool = match obstacle {
            None => agent.freed.wait(spool).unwrap_or_else(|poisoned| poisoned.into_inner()),
            Some(_) => {
                agent
                    .freed
                    .wait_timeout(spool, RETRY)
                    .unwrap_or_else(|poisoned| poisoned.into_inner())
                    .0
            }
        };
    }
    drop(spool);
    agent.set_blocked(false);
    agent.metrics.accepted.inc_by(samples.count() as u64);
    agent.changed.notify_one();
    if let Some(late) = &agent.accepted {
        late.blocking_send(Accepted {
            seqs: samples.first_seq..samples.end_seq(),
            at: tokio::time::Instant::now(),
            model,
        })
        .ok();
    }
}
