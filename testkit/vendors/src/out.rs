//! Access to the memory that a C caller has passed.
#![allow(unsafe_code)]

use std::ffi::CStr;

use crate::call::{Answer, INSUFFICIENT_SIZE};

/// A pointer from a C caller. Only such a caller can create one, and the API's contract guarantees
/// that it points to enough memory for the call's struct or stated length.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Out(*mut u8);

impl Out {
    /// For a scenario that asks for a segmentation fault.
    pub(crate) fn unmapped() -> Self {
        Self(std::ptr::without_provenance_mut(64))
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    pub(crate) fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: the caller guarantees the struct that holds this field, aligned as C aligns it.
        // `unmapped` breaks that on purpose, and ends the process.
        unsafe { self.at(offset).0.cast::<T>().write_volatile(value) }
    }

    pub(crate) fn read_u32(self, offset: usize) -> u32 {
        // SAFETY: the caller guarantees the struct, and has filled in its input fields.
        unsafe { self.at(offset).0.cast::<u32>().read() }
    }

    pub(crate) fn read_pointer(self, offset: usize) -> Self {
        // SAFETY: the caller guarantees the struct, and for what the pointer in it leads to.
        unsafe { self.at(offset).0.cast::<Self>().read() }
    }

    pub(crate) fn read_text(self) -> String {
        // SAFETY: the caller guarantees a NUL-terminated string.
        unsafe { CStr::from_ptr(self.0.cast()) }.to_string_lossy().into()
    }

    /// Truncates the text to the size of the buffer, without a terminating NUL.
    pub(crate) fn write_bytes(self, text: &str, room: u32) {
        text.bytes()
            .chain([0])
            .take(room as usize)
            .enumerate()
            .for_each(|(offset, byte)| self.write(offset, byte));
    }

    pub(crate) fn write_text(self, text: &str, room: u32) -> Answer {
        if text.len() >= room as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        text.bytes().chain([0]).enumerate().for_each(|(offset, byte)| self.write(offset, byte));
        Ok(())
    }
}

pub(crate) fn put32(out: Out, number: Answer<u64>) -> Answer {
    number.map(|number| out.write(0, number as u32))
}

pub(crate) fn put64(out: Out, number: Answer<u64>) -> Answer {
    number.map(|number| out.write(0, number))
}
