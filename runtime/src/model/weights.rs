//! The file of a model's weights, which is a safetensors file with one tensor.

/// How its header starts. The entry that names the graph is the last of this metadata.
pub const METADATA: &str = r#"{"__metadata__":{"#;

/// The header after [`METADATA`] and without its padding, and the data.
pub fn split_weights(file: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = file.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    Some((header.strip_prefix(METADATA.as_bytes())?.trim_ascii_end(), data))
}
