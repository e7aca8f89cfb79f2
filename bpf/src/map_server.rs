//! Reaches the tracer's maps through a BPF program: `c/trace_maps.bpf.c` says why.

use std::{
    io,
    sync::{Mutex, PoisonError},
};

use aya::maps::{MapData, RingBuf};
use bytemuck::{Pod, Zeroable};

use crate::{
    Object, Program, Result, embedded,
    maps::MapSet,
    sys,
    trace_records::{map_operation, map_request},
};

pub(crate) struct MapServer {
    program: Program,
    /// Locked from a request to its answer.
    answers: Mutex<RingBuf<MapData>>,
}

impl MapServer {
    pub fn load(maps: &MapSet) -> Result<Self> {
        let mut object = Object::parse(embedded!("trace_maps"))?;
        let own = MapSet(object.create_maps_where(|name| name == "answers")?);
        object.link(|name| maps.descriptor(name).or(own.descriptor(name)))?;
        Ok(Self {
            program: object.load_runnable("serve_map")?,
            answers: Mutex::new(own.open("answers")?),
        })
    }

    /// Runs `operation` on `arguments`, which start with the key.
    pub fn run(&self, operation: map_operation, arguments: &[u8]) -> io::Result<()> {
        let mut request = map_request {
            operation: operation.into(),
            ..Zeroable::zeroed()
        };
        bytemuck::cast_slice_mut(&mut request.words)[..arguments.len()].copy_from_slice(arguments);
        match sys::run_program(self.program.descriptor(), bytemuck::bytes_of(&request))? {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno as i32)),
        }
    }

    pub fn get<V: Pod>(&self, operation: map_operation, key: &impl Pod) -> Option<V> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        self.run(operation, bytemuck::bytes_of(key)).ok()?;
        bytemuck::try_pod_read_unaligned(&answers.next()?).ok()
    }
}
