//! Sets of ASCII characters, for the scans that every line of a log goes through.

pub struct ByteSet([bool; 256]);

pub const DIGITS: ByteSet = ByteSet([false; 256]).and("0123456789");
pub const LETTERS_AND_DIGITS: ByteSet = DIGITS.and("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");

impl ByteSet {
    pub const fn and(mut self, more: &str) -> Self {
        assert!(more.is_ascii());
        let mut rest = more.as_bytes();
        while let [first, others @ ..] = rest {
            self.0[*first as usize] = true;
            rest = others;
        }
        self
    }

    /// The longest start of the text that is made of these, and what follows it.
    pub fn split<'a>(&self, text: &'a str) -> (&'a str, &'a str) {
        text.split_at(text.bytes().position(|byte| !self.0[usize::from(byte)]).unwrap_or(text.len()))
    }
}
