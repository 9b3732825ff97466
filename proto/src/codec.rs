//! prost's codec with small buffers. tonic's own are 8 KiB each way, which a fleet pays for every stream.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// A buffer starts with so many bytes, and grows to fit a message.
const FIRST_BYTES: usize = 256;
/// Replies that are ready together are sent once they have so many.
const SENT_AT: usize = 32 << 10;

pub(crate) struct SmallCodec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for SmallCodec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> Codec for SmallCodec<Sent, Received>
where
    Sent: Message + Send + 'static,
    Received: Message + Default + Send + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Sent, Received>::raw_encoder(BufferSettings::new(FIRST_BYTES, SENT_AT))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Sent, Received>::raw_decoder(BufferSettings::new(FIRST_BYTES, SENT_AT))
    }
}
