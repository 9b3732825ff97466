//! A TCP relay that injects faults.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    time::sleep,
};

/// What happens to the connections that are open now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Harm {
    Reset,
    /// Nothing more arrives, either way, and nothing is closed.
    BlackHole,
    /// Samples arrive, and their acknowledgements do not.
    LoseReplies,
    Delay,
}

#[derive(Default)]
pub(crate) struct State {
    /// Connections go to each in turn.
    pub(crate) targets: Vec<String>,
    /// The bytes that may still go up, if they are limited.
    pub(crate) allowance: Option<usize>,
    /// The bytes that have gone up.
    pub(crate) carried: usize,
    /// The bytes that have come down.
    pub(crate) returned: usize,
    /// One for each connection that there has been.
    pub(crate) harms: Vec<Option<Harm>>,
}

pub(crate) struct Relay {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &Mutex<State>,
    number: usize,
    up: bool,
) -> std::io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        let count = from.read(&mut buffer).await?;
        while up && count > 0 && state.lock().unwrap().allowance == Some(0) {
            sleep(Duration::from_millis(5)).await;
        }
        let harm = state.lock().unwrap().harms[number];
        match harm {
            _ if count == 0 => return Ok(()),
            Some(Harm::BlackHole) => continue,
            Some(Harm::LoseReplies) if !up => continue,
            Some(Harm::Delay) => sleep(Duration::from_millis(40)).await,
            _ => {}
        }
        if up {
            let mut state = state.lock().unwrap();
            state.allowance = state.allowance.map(|left| left.saturating_sub(count));
            state.carried += count;
        } else {
            state.lock().unwrap().returned += count;
        }
        to.write_all(&buffer[..count]).await?;
    }
}

async fn connect(mut near: TcpStream, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let (number, target) = {
        let mut state = state.lock().unwrap();
        state.harms.push(None);
        (
            state.harms.len() - 1,
            state.targets.get(state.harms.len() % state.targets.len().max(1)).cloned(),
        )
    };
    let mut far = TcpStream::connect(target.unwrap_or_default()).await?;
    for socket in [&near, &far] {
        socket.set_nodelay(true)?;
        socket.set_zero_linger()?;
    }
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let reset = async {
        while state.lock().unwrap().harms[number] != Some(Harm::Reset) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        up = carry(from_near, to_far, &state, number, true) => up,
        down = carry(from_far, to_near, &state, number, false) => down,
        () = reset => Ok(()),
    }
}

impl Relay {
    /// With no target, it is a cloud that cannot be reached.
    pub(crate) fn new(targets: &[&str]) -> Self {
        let runtime = sidewire_service::threads(2).unwrap();
        let socket = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        runtime.spawn(async move {
            while let Ok((near, _)) = socket.accept().await {
                tokio::spawn(connect(near, Arc::clone(&shared)));
            }
        });
        let relay = Self { url, state, _runtime: runtime };
        relay.point_at(targets);
        relay
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn point_at(&self, targets: &[&str]) {
        self.state().targets = targets.iter().map(|&target| target.to_owned()).collect();
    }

    pub(crate) fn harm(&self, harm: Harm) {
        self.state().harms.iter_mut().for_each(|each| *each = Some(harm));
    }
}
