//! Scans a script's Lua 5.1 bytecode to learn which globals it reads and whether it can change a table.
//!
//! Scripts must not change the library tables that they share, so those are normally behind read-only
//! proxies. But Lua code can change an existing table only with two instructions, or through a few globals
//! such as `rawset`. Most lock scripts use none of these, so the interpreter runs them without proxies. The
//! optimizations that rest on this scan save two fifths of the CPU instructions of a Redisson-style lock and
//! unlock (docs/performance.md has the method).
//!
//! The bytecode comes straight from the compiler in this process, so it is well formed and has this machine's
//! sizes and byte order.

use std::collections::HashSet;

const HEADER_BYTES: usize = 12;

// Opcodes.
const GET_GLOBAL: u32 = 5;
const GET_TABLE: u32 = 6;
const SET_GLOBAL: u32 = 7;
const SET_TABLE: u32 = 9;
const LENGTH: u32 = 20;
const JUMP: u32 = 22;
const GENERIC_FOR: u32 = 33;

// The types of constants.
const BOOLEAN: u8 = 1;
const NUMBER: u8 = 3;
const STRING: u8 = 4;

/// How a script uses globals and tables, in all of its functions.
#[derive(Default)]
pub(super) struct Usage<'a> {
    /// Whether the script assigns to a global.
    pub sets_global: bool,
    /// Whether the script assigns to a key of any table.
    pub sets_field: bool,
    /// Whether the script has a `for ... in` loop.
    pub has_generic_for: bool,
    /// The number of constants in the function that has the most.
    pub max_constants: usize,
    global_reads: Vec<GlobalRead<'a>>,
}

/// One instruction that reads a global.
#[derive(PartialEq)]
struct GlobalRead<'a> {
    name: &'a [u8],
    /// Whether the next instruction replaces the value with one of its elements or with its length, and no
    /// jump leads to that instruction. The value then has no other use. See [`Usage::only_indexes`].
    is_indexed: bool,
}

impl<'a> Usage<'a> {
    pub fn of(bytecode: &'a [u8]) -> Self {
        let mut usage = Usage::default();
        usage.add_function(&mut Reader(&bytecode[HEADER_BYTES..]));
        usage
    }

    /// How many of the script's instructions read a global.
    pub fn global_read_count(&self) -> usize {
        self.global_reads.len()
    }

    pub fn reads(&self, global: &str) -> bool {
        self.global_reads.iter().any(|read| read.name == global.as_bytes())
    }

    /// Whether the script reads `global`, but only to index it or take its length.
    ///
    /// If such a global is a table, the interpreter can cache it in a local variable without any visible
    /// effect. An error message would say "local" instead of "global", but indexing a table and taking its
    /// length never raise an error.
    pub fn only_indexes(&self, global: &str) -> bool {
        let other_use = GlobalRead { name: global.as_bytes(), is_indexed: false };
        self.reads(global) && !self.global_reads.contains(&other_use)
    }

    /// Scans one function and, recursively, the functions inside it. The compiler limits their nesting to
    /// 200.
    fn add_function(&mut self, reader: &mut Reader<'a>) {
        reader.string(); // The source's name.
        reader.take(12); // The first and last line numbers, and four one-byte fields.
        let code = reader.list(|reader| Instruction(reader.word()));
        let constants = reader.list(Reader::constant);
        self.max_constants = self.max_constants.max(constants.len());
        let jump_destinations: HashSet<usize> =
            code.iter().enumerate().filter_map(|(position, jump)| jump.destination(position)).collect();
        // The loop skips the last instruction, which has no `next`. That instruction is always a return.
        for (position, (this, next)) in code.iter().zip(&code[1..]).enumerate() {
            match this.opcode() {
                SET_GLOBAL => self.sets_global = true,
                SET_TABLE => self.sets_field = true,
                GENERIC_FOR => self.has_generic_for = true,
                // After a long table constructor, the code contains a word of data, which may look like a
                // `GET_GLOBAL`. So the constant's index may be out of range.
                GET_GLOBAL => self.global_reads.extend(constants.get(this.constant()).map(|&name| {
                    let is_indexed = matches!(next.opcode(), GET_TABLE | LENGTH)
                        && next.operand() == this.target()
                        && next.target() == this.target()
                        && !jump_destinations.contains(&(position + 1));
                    GlobalRead { name, is_indexed }
                })),
                _ => {}
            }
        }
        reader.list(|reader| self.add_function(reader));
        reader.list(Reader::word); // Line numbers.
        reader.list(|reader| (reader.string(), reader.take(8))); // Each local's name and scope.
        reader.list(Reader::string); // The upvalues' names.
    }
}

/// From the lowest bit: a 6-bit opcode, the 8-bit field A, and then either the 9-bit fields C and B, or the
/// 18-bit field Bx.
struct Instruction(u32);

impl Instruction {
    fn opcode(&self) -> u32 {
        self.0 & 0x3f
    }

    /// Field A: the register that the instruction writes.
    fn target(&self) -> u32 {
        self.0 >> 6 & 0xff
    }

    /// Field B: the first register that the instruction reads.
    fn operand(&self) -> u32 {
        self.0 >> 23
    }

    /// Field Bx: the index of the instruction's constant.
    fn constant(&self) -> usize {
        (self.0 >> 14) as usize
    }

    /// If this is a jump at `position` in the code, returns the position that it leads to.
    fn destination(&self, position: usize) -> Option<usize> {
        /// Field Bx holds the jump's distance plus this number, so that the distance can be negative.
        const BIAS: usize = (1 << 17) - 1;
        (position + 1 + (self.0 >> 14) as usize).checked_sub(BIAS).filter(|_| self.opcode() == JUMP)
    }
}

/// The bytecode that is still to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Reads a count, and then calls `item` that many times to read the items.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.word()).map(|_| item(self)).collect()
    }

    /// Reads a constant's type byte, and returns the bytes of its value. Nil has no bytes.
    fn constant(&mut self) -> &'a [u8] {
        match self.array() {
            [BOOLEAN] => self.take(1),
            [NUMBER] => self.take(8),
            [STRING] => self.string(),
            _ => &[],
        }
    }

    /// Reads a string, and drops its terminating NUL.
    fn string(&mut self) -> &'a [u8] {
        let len = usize::from_ne_bytes(self.array());
        &self.take(len)[..len.saturating_sub(1)]
    }

    /// Reads a 32-bit integer.
    fn word(&mut self) -> u32 {
        u32::from_ne_bytes(self.array())
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).try_into().expect("it has the length that was asked for")
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("the compiler's output is whole")
    }
}
