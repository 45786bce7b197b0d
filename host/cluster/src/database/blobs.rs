//! Large values, by digest, in pieces that each fit a message.

use rusqlite::{OptionalExtension, params};
use shoal_model::Digest;

use super::{Database, Result};

const PIECE_BYTES: usize = 256 << 10;

impl Database {
    pub fn put_blob(&mut self, bytes: &[u8]) -> Result<()> {
        let digest = Digest::of(bytes);
        let transaction = self.connection.transaction()?;
        for (number, piece) in (0u32..).zip(bytes.chunks(PIECE_BYTES)) {
            let sql = "INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)";
            transaction.prepare_cached(sql)?.execute(params![digest.0, number, piece])?;
        }
        Ok(transaction.commit()?)
    }

    pub fn blob_digests(&self) -> Result<Vec<Digest>> {
        let mut query = self.connection.prepare("SELECT digest FROM blobs WHERE number = 0")?;
        let digests = query.query_map([], |row| row.get(0).map(Digest))?;
        Ok(digests.collect::<rusqlite::Result<_>>()?)
    }

    pub fn remove_blob(&mut self, digest: &Digest) -> Result<()> {
        self.connection.execute("DELETE FROM blobs WHERE digest = ?", [digest.0])?;
        Ok(())
    }

    /// One piece of a blob. `None` past the last piece, or if the digest is unknown.
    pub fn blob_piece(&self, digest: &Digest, number: u32) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM blobs WHERE digest = ? AND number = ?";
        let mut query = self.connection.prepare_cached(sql)?;
        Ok(query.query_row(params![digest.0, number], |row| row.get(0)).optional()?)
    }

    /// A whole blob. `None` unless all its pieces are stored and together match the digest.
    pub fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let (mut bytes, mut number) = (Vec::new(), 0);
        while let Some(piece) = self.blob_piece(digest, number)? {
            bytes.extend(piece);
            number += 1;
        }
        Ok(Some(bytes).filter(|bytes| Digest::of(bytes) == *digest))
    }
}
