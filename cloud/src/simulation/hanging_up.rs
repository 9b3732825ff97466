//! A device that hangs up at each point of a submission.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use rand::{SeedableRng, rngs::StdRng};
use sidewire_edge::decisions::{Backlog, Now, State};
use sidewire_service::delivery::{Batch, Codes};
use tokio::time::{Instant, sleep};

use super::{
    agent::{Agent, Image},
    bundles::{BUNDLES, FEATURES},
    replica::{Replica, catalog},
};
use crate::{bundles::Bundles, store::memory::Memory};

#[tokio::test(start_paused = true)]
async fn a_result_is_counted_even_if_its_device_hangs_up_during_the_commit() {
    let mut stored_but_unacknowledged = 0;
    for polls in 1..=4 {
        let store = Memory::default();
        let metrics = Arc::default();
        let replica = Replica::start(Bundles::new(catalog(&[0], &[])), &store, &metrics);
        let image = Image { state: State::new("pump", 1), commits: Vec::new() };
        let mut agent = Agent::start(image, 0, &mut StdRng::seed_from_u64(0));
        let origin = BUNDLES[0].origin;
        let now = Now { instant: Instant::now(), clock: 0 };
        let hello = agent.sender.hello(agent.disk.state(), origin, FEATURES, now);
        let (mut session, _) = replica.parts.sessions.open(&hello).await.unwrap();

        let batch = Batch::new(origin, Codes { k: FEATURES, bytes: vec![1, 2] }, vec![0]);
        let mut taking = Box::pin(session.take(batch, None, now.instant));
        let mut is_acknowledged = false;
        for _ in 0..polls {
            is_acknowledged = is_acknowledged || taking.as_mut().now_or_never().is_some();
            sleep(Duration::from_millis(1)).await;
        }
        drop(taking);

        let stored = store.server().journal.len() as u64;
        assert_eq!(metrics.payload_bytes.get(), 2 * stored);
        assert_eq!(replica.parts.fleet.devices()[0].1.payload_bytes, 2 * stored);
        stored_but_unacknowledged += u32::from(stored == 1 && !is_acknowledged);
    }
    assert!(stored_but_unacknowledged > 0);
}
