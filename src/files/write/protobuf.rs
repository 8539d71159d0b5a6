//! Encodes the Protocol Buffers messages of ORC's footers, and the variable-length integers that its streams share.

pub(super) fn push_varint(bytes: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A message, built field by field. A repeated field is given once for each of its values.
#[derive(Default)]
pub(super) struct Message(pub Vec<u8>);

impl Message {
    pub(super) fn number(mut self, field: u32, value: usize) -> Self {
        push_varint(&mut self.0, u128::from(field) << 3);
        push_varint(&mut self.0, value as u128);
        self
    }

    pub(super) fn bytes(mut self, field: u32, value: &[u8]) -> Self {
        push_varint(&mut self.0, (u128::from(field) << 3) | 2);
        push_varint(&mut self.0, value.len() as u128);
        self.0.extend_from_slice(value);
        self
    }

    pub(super) fn messages(self, field: u32, values: &[Self]) -> Self {
        values.iter().fold(self, |message, value| message.bytes(field, &value.0))
    }

    /// Adds a repeated number in its packed form.
    pub(super) fn numbers(self, field: u32, values: &[usize]) -> Self {
        if values.is_empty() {
            return self;
        }
        let mut packed = Vec::new();
        for value in values {
            push_varint(&mut packed, *value as u128);
        }
        self.bytes(field, &packed)
    }
}
