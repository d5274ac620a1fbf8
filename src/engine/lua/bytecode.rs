//! Finds out from a script's bytecode whether it could change a table that it did not make.
//!
//! Lua code does so only with two instructions, or through a few globals. A script with none of them
//! needs no protection from itself, and most lock scripts are such. The bytecode comes straight from the
//! compiler in this process, so it is well formed and has this machine's sizes and byte order.

const HEADER_BYTES: usize = 12;
const OPCODE_MASK: u32 = 0x3f;
const SET_GLOBAL: u32 = 7;
const SET_TABLE: u32 = 9;
const BOOLEAN: u8 = 1;
const NUMBER: u8 = 3;
const STRING: u8 = 4;

/// Whether the code assigns to no global or table field, and has none of `names` as a constant.
pub(super) fn only_reads(bytecode: &[u8], names: &[&str]) -> bool {
    Reader(bytecode).check(names).is_some()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn check(mut self, names: &[&str]) -> Option<()> {
        self.take(HEADER_BYTES)?;
        self.function(names)?;
        self.0.is_empty().then_some(())
    }

    /// Recurses as deep as functions nest, which the compiler limits to 200.
    fn function(&mut self, names: &[&str]) -> Option<()> {
        self.string()?; // The source's name.
        self.take(12)?; // The first and last lines, and four counts of one byte.
        self.list(|code| (!matches!(code.word()? & OPCODE_MASK, SET_GLOBAL | SET_TABLE)).then_some(()))?;
        self.list(|constants| match constants.take(1)?[0] {
            BOOLEAN => constants.take(1),
            NUMBER => constants.take(8),
            STRING => constants.string().filter(|text| names.iter().all(|name| name.as_bytes() != *text)),
            _ => constants.take(0),
        })?;
        self.list(|functions| functions.function(names))?;
        self.list(|lines| lines.word())?;
        self.list(|locals| locals.string().and_then(|_| locals.take(8)))?;
        self.list(|upvalues| upvalues.string())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<()> {
        (0..self.word()?).try_for_each(|_| item(self).map(drop))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let len = usize::from_ne_bytes(self.take(size_of::<usize>())?.try_into().ok()?);
        Some(&self.take(len)?[..len.saturating_sub(1)])
    }

    fn word(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.take(4)?.try_into().ok()?))
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }
}
