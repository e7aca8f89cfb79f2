//! Decompresses a stream, within a limit.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Read},
};

use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

use super::content::Compression;

pub fn decompress<'a>(how: Compression, input: impl Read + 'a) -> Box<dyn Read + 'a> {
    match how {
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(input)),
        Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(input)),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new(input, true)),
        Compression::Zstd => Box::new(Frames {
            input: BufReader::new(input),
            decoder: FrameDecoder::new(),
        }),
    }
}

/// The library's own reader stops after one frame, and a log that was appended to has several.
struct Frames<R> {
    input: BufReader<R>,
    decoder: FrameDecoder,
}

impl<R: Read> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let step = self
                    .decoder
                    .decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1));
                step.map_err(io::Error::other)?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match self.decoder.reset(&mut self.input) {
                    Err(FrameDecoderError::ReadFrameHeaderError(
                        ReadFrameHeaderError::SkipFrame { length, .. },
                    )) => {
                        io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink())?;
                    }
                    other => other.map_err(io::Error::other)?,
                }
            }
        }
        self.decoder.read(buffer)
    }
}

/// Fails once all the layers of one file have together given more than `most` bytes.
pub struct Metered<'a, R> {
    pub inner: R,
    pub total: &'a Cell<u64>,
    pub most: u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.total.get() > self.most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = self.inner.read(buffer)?;
        self.total.set(self.total.get() + length as u64);
        Ok(length)
    }
}
