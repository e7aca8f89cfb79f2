//! The maps of one BPF object, by name.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Map, MapData, MapError};
use bytemuck::Pod;

use crate::{Error, Result};

/// Lets a generated layout into aya's maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Plain<T>(pub T);
// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks, and the wrapper adds nothing.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

#[derive(Default)]
pub(crate) struct MapSet(pub Vec<(String, MapData)>);

impl MapSet {
    pub fn descriptor(&self, name: &str) -> Option<BorrowedFd<'_>> {
        let (_, map) = self.0.iter().find(|(known, _)| known == name)?;
        Some(map.fd().as_fd())
    }

    pub fn open<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        let what = format!("open map {name}");
        let shared = self.descriptor(name);
        let shared = shared.ok_or_else(|| Error::io(&what)(std::io::ErrorKind::NotFound.into()))?;
        MapData::from_fd(shared.try_clone_to_owned().map_err(Error::io(&what))?)
            .and_then(Map::from_map_data)
            .and_then(T::try_from)
            .map_err(Error::invalid(what))
    }
}
