//! Completion queues and their channels.

use std::{ffi::CStr, mem::MaybeUninit, os::fd::BorrowedFd, ptr, rc::Rc, time::Duration};

use rdma_sys::*;

use crate::{
    Context,
    call::{await_readable, check, create, record_if, status},
    error::{Error, Result},
    extended::extended,
    handle::{Handle, destructor, owned},
};

/// As many as perftest takes in one poll.
const POLL_BATCH: usize = 16;

/// A channel that delivers completion events.
pub struct CompChannel {
    handle: Handle<ibv_comp_channel, Rc<Context>>,
}
owned!(CompChannel);

impl CompChannel {
    /// Creates a completion channel.
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        let parent = context.handle.raw()?;
        // SAFETY: the context is valid.
        let raw = create("create_comp_channel", || unsafe {
            ibv_create_comp_channel(parent)
        })?;
        let destructor = destructor!("destroy_comp_channel", ibv_destroy_comp_channel);
        // SAFETY: the channel is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, context.clone()) };
        Ok(Self { handle })
    }

    /// Waits for one event, and acknowledges it.
    pub fn await_event(&self, limit: Duration) -> Result<()> {
        let channel = self.handle.raw()?;
        // SAFETY: the channel owns the descriptor, and outlives this borrow.
        let fd = unsafe { BorrowedFd::borrow_raw((*channel).fd) };
        await_readable(fd, "completion event", limit)?;
        let (mut cq, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: all three pointers are valid.
        status("get_cq_event", || unsafe {
            ibv_get_cq_event(channel, &mut cq, &mut user_data)
        })?;
        // SAFETY: a CQ cannot be destroyed while it has an event that is not acknowledged.
        unsafe { ibv_ack_cq_events(cq, 1) };
        Ok(())
    }
}

/// A work request that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    pub is_receive: bool,
    /// Meaningful for receives.
    pub bytes: u32,
}

/// A completion queue.
pub struct Cq {
    pub(crate) handle: Handle<ibv_cq, (Rc<Context>, Option<Rc<CompChannel>>)>,
}
owned!(Cq);

impl Cq {
    /// Asks for one event for every few completions.
    pub fn moderate(&self) -> Result<()> {
        let cq = self.handle.raw()?;
        let mut attr = ibv_modify_cq_attr {
            attr_mask: 1,
            moderate: ibv_moderate_cq {
                cq_count: 8,
                cq_period: 16,
            },
        };
        // SAFETY: both pointers are valid.
        status("modify_cq", || unsafe {
            extended!((*cq).context, modify_cq(cq, &mut attr)).unwrap_or(libc::EOPNOTSUPP)
        })
    }

    /// Creates a queue of at least `entries` entries, whose events go to `channel`.
    pub fn new(
        context: &Rc<Context>,
        entries: u32,
        channel: Option<&Rc<CompChannel>>,
    ) -> Result<Self> {
        let parent = context.handle.raw()?;
        let events = channel.map_or(Ok(ptr::null_mut()), |channel| channel.handle.raw())?;
        // SAFETY: the context is valid, and the channel is valid or absent.
        let raw = create("create_cq", || unsafe {
            ibv_create_cq(parent, entries as i32, ptr::null_mut(), events, 0)
        })?;
        let destructor = destructor!("destroy_cq", ibv_destroy_cq);
        // SAFETY: the CQ is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, (context.clone(), channel.cloned())) };
        Ok(Self { handle })
    }

    /// Resizes the queue. No capability bit announces this verb, so EOPNOTSUPP is
    /// [`Error::Unsupported`].
    pub fn resize(&self, entries: u32) -> Result<()> {
        const LACKING: Error = Error::Unsupported("resize_cq");
        let cq = self.handle.raw()?;
        // SAFETY: the CQ is valid.
        let resize = || match unsafe { ibv_resize_cq(cq, entries as i32) } {
            libc::EOPNOTSUPP => Err(LACKING),
            returned => check("resize_cq", returned),
        };
        record_if("resize_cq", resize, |outcome| *outcome != Err(LACKING))
    }

    /// Asks for an event at the next completion.
    pub fn request_event(&self) -> Result<()> {
        let cq = self.handle.raw()?;
        // SAFETY: the CQ is valid.
        status("req_notify_cq", || unsafe { ibv_req_notify_cq(cq, 0) })
    }

    /// Passes at most `most` completions to `each`, and returns how many. An empty poll is not
    /// recorded.
    pub fn poll(&self, most: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        let cq = self.handle.raw()?;
        let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; POLL_BATCH];
        let most = most.min(POLL_BATCH) as i32;
        // SAFETY: the CQ is valid, and there is room for `most` entries.
        let poll = || match unsafe { ibv_poll_cq(cq, most, entries.as_mut_ptr().cast()) } {
            count @ 0.. => Ok(count as usize),
            returned => check("poll_cq", returned).map(|()| 0),
        };
        let count = record_if("poll_cq", poll, |outcome| *outcome != Ok(0))?;
        for entry in entries[..count].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: providers always fill in the id and status, and on success the opcode, and
            // for a receive its length. Status texts are static.
            unsafe {
                let status = (*entry).status;
                if status != ibv_wc_status::IBV_WC_SUCCESS {
                    let text = CStr::from_ptr(ibv_wc_status_str(status)).to_str();
                    let text = text.unwrap_or("unknown");
                    return Err(Error::Completion { status, text });
                }
                let is_receive = (*entry).opcode & ibv_wc_opcode::IBV_WC_RECV != 0;
                each(Completion {
                    id: (*entry).wr_id,
                    is_receive,
                    bytes: if is_receive { (*entry).byte_len } else { 0 },
                });
            }
        }
        Ok(count)
    }
}
