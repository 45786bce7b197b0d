//! One of the streams that a link is split into.

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use shoal_guest::Pipe;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

/// The largest frame. A longer frame ends the link.
const FRAME_BYTES: usize = 16 << 20;

/// A two-way stream of length-prefixed frames.
pub(crate) struct Stream {
    pub(crate) frames: Framed<Compat<yamux::Stream>, LengthDelimitedCodec>,
    /// Counts a stream that this side opened against its link's limit.
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl Stream {
    /// Sends what is buffered, and tells the peer that no more will come.
    pub(crate) async fn close(&mut self) -> Option<()> {
        SinkExt::<Bytes>::close(&mut self.frames).await.ok()
    }

    pub(crate) fn into_pipe(self) -> Pipe {
        let Self { frames, permit } = self;
        // The permit is held for as long as the stream is.
        Pipe::over(frames.inspect(move |_| _ = &permit))
    }
}

impl From<yamux::Stream> for Stream {
    fn from(stream: yamux::Stream) -> Self {
        let frames = LengthDelimitedCodec::builder()
            .max_frame_length(FRAME_BYTES)
            .new_framed(stream.compat());
        Self { frames, permit: None }
    }
}
