//! A backup's bytes.
//!
//! The first line is `shoal-backup FORMAT LENGTH sha256:HEX`, of all that follows it: a line of
//! JSON, and then each plugin's code. Only the first two words are the same in every format.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use shoal_cluster::{Change, Index, Indexed, ObjectIndex, Record};
use shoal_model::{Digest, Name, Timestamp};
use shoal_node::Snapshot;

use crate::pki::Authority;

const MAGIC: &str = "shoal-backup";
/// The backup's format number. It is the ledger's own, so that a release refuses the records that
/// it would refuse in a database.
const FORMAT: u32 = shoal_cluster::FORMAT;
const FIRST_LINE_BYTES: u64 = 256;

/// A backup that has been read and checked. It holds the CA's key and the VMs' secrets.
pub struct Backup {
    head: Header,
    pub(super) authority: Authority,
    pub(super) code: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    taken_at: Timestamp,
    /// The release that wrote it.
    version: String,
    out_of_sight: Vec<Name>,
    ca_cert: String,
    ca_key: String,
    records: Vec<Record>,
    code_bytes: Vec<usize>,
}

/// What a backup has, for people.
#[derive(Debug, Serialize)]
pub struct Contents {
    pub cluster_id: String,
    pub taken_at: Timestamp,
    pub version: String,
    pub members: Vec<Name>,
    /// Those that the agent which took it did not see.
    pub out_of_sight: Vec<Name>,
    pub vms: usize,
    pub pools: usize,
    pub tasks: usize,
    pub images: usize,
    pub offers: usize,
    pub plugins: usize,
    pub policy: Name,
}

impl Backup {
    pub(crate) fn encode(
        Snapshot { records, code, out_of_sight }: Snapshot,
        authority: &Authority,
        version: &str,
        taken_at: Timestamp,
    ) -> Result<Vec<u8>> {
        let (ca_cert, ca_key) = (authority.cert_pem.clone(), authority.key_pem.clone());
        let (version, code_bytes) = (version.into(), code.iter().map(Vec::len).collect());
        let head = Header { taken_at, version, out_of_sight, ca_cert, ca_key, records, code_bytes };
        let mut bytes = serde_json::to_vec(&head)?;
        bytes.push(b'\n');
        code.into_iter().for_each(|code| bytes.extend(code));
        let first_line = format!("{MAGIC} {FORMAT} {} {}\n", bytes.len(), Digest::of(&bytes));
        bytes.splice(..0, first_line.bytes());
        Ok(bytes)
    }

    /// Whether these are the first bytes of a backup, of any format.
    pub fn begins(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC.as_bytes())
    }

    /// Reads all of it and checks it. `name` is what errors call it.
    pub fn read(source: impl Read, name: &str) -> Result<Self> {
        let damaged = |cause: &str| anyhow!("{name} is damaged: {cause}; use another backup");
        let unreadable = || format!("cannot read {name}");
        let (mut source, mut line) = (BufReader::new(source), Vec::new());
        let mut start = source.by_ref().take(FIRST_LINE_BYTES);
        start.read_until(b'\n', &mut line).with_context(unreadable)?;
        ensure!(!line.is_empty(), "{name} is empty; give a file that `shoal backup` wrote");
        ensure!(
            Self::begins(&line),
            "{name} is not a backup; give a file that `shoal backup` wrote"
        );
        let line = String::from_utf8_lossy(&line);
        let words: Vec<_> = line.split_whitespace().skip(1).collect();
        let promise = match (words.first().and_then(|word| word.parse().ok()), &words[..]) {
            // Every format so far has the same layout, and its records are read as they are.
            (Some(1..=FORMAT), [_, length, digest]) => length.parse().ok().zip(digest.parse().ok()),
            (Some(format), _) if format > FORMAT => bail!(
                "{name} has format {format}, and this shoal reads up to {FORMAT}; restore it with \
                 the release that wrote it, or a later one"
            ),
            _ => None,
        };
        let (length, digest): (u64, Digest) =
            promise.ok_or_else(|| damaged("its first line cannot be read"))?;
        let mut bytes = Vec::new();
        source.take(length.saturating_add(1)).read_to_end(&mut bytes).with_context(unreadable)?;
        if (bytes.len() as u64) < length {
            return Err(damaged(&format!("it is cut short, at {} of {length} bytes", bytes.len())));
        } else if Digest::of(&bytes) != digest {
            return Err(damaged("it does not match its checksum"));
        }
        Self::parse(&bytes).ok_or_else(|| damaged("its contents cannot be read"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<Header>();
        let head = values.next()?.ok()?;
        let mut rest = bytes.get(values.byte_offset() + 1..)?;
        let pieces = head.code_bytes.iter().map(|length| rest.split_off(..*length).map(Vec::from));
        let code = pieces.collect::<Option<_>>()?;
        let authority = Authority::from_pem(head.ca_cert.clone(), head.ca_key.clone()).ok()?;
        rcgen::KeyPair::from_pem(&authority.key_pem).ok()?;
        rest.is_empty().then_some(Self { head, authority, code })
    }

    pub(super) fn records(&self) -> &[Record] {
        &self.head.records
    }

    pub(super) fn build_index(&self) -> Index {
        let mut index = Index::default();
        self.records().iter().for_each(|record| _ = index.apply(&Change::Put(record.clone())));
        index
    }

    pub fn contents(&self) -> Contents {
        fn count_live<S: Indexed>(objects: &ObjectIndex<S>) -> usize {
            objects.uids().filter(|uid| objects.deleted_at(*uid).is_none()).count()
        }
        let (index, head) = (self.build_index(), &self.head);
        let mut members: Vec<_> = index.fleet.members().map(|(_, one)| one.name.clone()).collect();
        members.sort();
        let choice = index.plugins.policy().map(|setting| setting.choice.clone());
        Contents {
            cluster_id: self.authority.cluster_id(),
            taken_at: head.taken_at,
            version: head.version.clone(),
            members,
            out_of_sight: head.out_of_sight.clone(),
            vms: index.vm_uids().filter_map(|uid| index.vm(uid)).filter(|vm| vm.is_live()).count(),
            pools: count_live(&index.pools),
            tasks: count_live(&index.tasks),
            images: count_live(&index.images),
            offers: count_live(&index.offers.objects),
            plugins: index.plugins.pushed().count(),
            policy: choice.unwrap_or_default().name,
        }
    }
}
