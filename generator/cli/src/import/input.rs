//! The limit on a file that is imported.

use std::io::BufRead;

use anyhow::{Result, ensure};

/// The most that a protocol buffer, and so an ONNX file, can hold.
pub const FILE_BYTES: u64 = 2 << 30;

/// Reserves no more than the limit, which `read_to_end` would double.
pub fn read_model(source: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let chunk @ [_, ..] = source.fill_buf()? {
        let (length, total) = (chunk.len(), bytes.len() + chunk.len());
        check_size(total as u64)?;
        bytes.try_reserve_exact(total.next_power_of_two() - bytes.len())?;
        bytes.extend_from_slice(chunk);
        // No field of a protocol buffer has the number 0, so a device full of zeros ends here.
        ensure!(bytes[0] != 0, "it is damaged or not an ONNX model");
        source.consume(length);
    }
    Ok(bytes)
}

pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= FILE_BYTES, "it exceeds the limit of {} GiB", FILE_BYTES >> 30);
    Ok(())
}
