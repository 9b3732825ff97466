//! A gRPC client of the test's own, for what the programs would never send.

use sidewire_proto::v1::{Batch, Down, Open, Up, sidewire_client::SidewireClient, up::Message};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, transport::Channel};

use crate::support::{Scratch, Server};

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    sidewire_service::threads(2).unwrap().block_on(work)
}

pub(crate) async fn channel(cloud: &Server) -> Channel {
    Channel::from_shared(cloud.url.clone()).unwrap().connect().await.unwrap()
}

pub(crate) async fn client(cloud: &Server) -> SidewireClient<Channel> {
    SidewireClient::new(channel(cloud).await)
}

/// For codes of 2 bytes.
pub(crate) fn open(scratch: &Scratch, device: &str) -> Open {
    let (bundle, time) = (
        u64::from_str_radix(&scratch.id("model"), 16).unwrap(),
        sidewire_data::Time::now().millis(),
    );
    Open { device: device.to_owned(), epoch: 1, bundle, k: 4, time, ..Open::default() }
}

pub(crate) fn batch(first_seq: u64, count: usize) -> Batch {
    Batch {
        first_seq,
        codes: vec![0x88; 2 * count],
        time_deltas: vec![0; count],
        ..Batch::default()
    }
}

pub(crate) struct Stream {
    up: mpsc::Sender<Up>,
    pub(crate) down: Streaming<Down>,
}

impl Stream {
    pub(crate) async fn new(
        client: &mut SidewireClient<Channel>,
        open: Open,
    ) -> Result<Self, Status> {
        let (up, requests) = mpsc::channel(2);
        up.send(Up { message: Some(Message::Open(open)) }).await.unwrap();
        let mut down = client.stream(ReceiverStream::new(requests)).await?.into_inner();
        down.message().await?;
        Ok(Self { up, down })
    }

    pub(crate) async fn send(&self, batch: Batch) {
        self.up.send(Up { message: Some(Message::Batch(batch)) }).await.ok();
    }

    pub(crate) async fn ask(&mut self, batch: Batch) -> Result<Down, Status> {
        self.send(batch).await;
        Ok(self.down.message().await?.unwrap())
    }
}
