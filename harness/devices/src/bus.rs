//! What a PCI function can do to its host.

/// The guest-physical address of the BAR.
pub(crate) const BAR_START: u64 = 0x0c00_0000;
pub(crate) const BAR_BYTES: u64 = 8 << 20;

/// Addresses are guest-physical. Beyond the end of memory, reads give zeros and writes are lost.
pub(crate) trait Bus {
    fn read(&self, address: u64, into: &mut [u8]);
    /// It is seen after every earlier write.
    fn write(&self, address: u64, bytes: &[u8]);
    /// Reads a big-endian word and clears it, in one step.
    fn take_word(&self, address: u64) -> u64;
    fn interrupt(&self, vector: u64);

    fn bytes(&self, address: u64, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.read(address, &mut bytes);
        bytes
    }

    fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes);
        u32::from_be_bytes(bytes).into()
    }
}

/// What the model is waiting for once it has done all that it can.
#[derive(Default)]
pub(crate) struct Waiting {
    /// Each word's address, and what it held when it was last read.
    pub watches: Vec<(u64, u64)>,
    /// A send is waiting for its peer, and must be tried again soon.
    pub is_stalled: bool,
}
