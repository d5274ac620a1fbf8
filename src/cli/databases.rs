//! Connects to every database of a server, if the URL does not name one database.

use std::collections::BTreeMap;

use leasehold::{Client, ClientOptions, Error};

use super::connection::Connection;

/// Clients for the databases of one server.
pub struct Databases {
    /// The client that is connected to the URL exactly as the user gave it.
    pub url_client: Client,
    url: String,
    options: ClientOptions,
    /// The clients that have been connected for databases other than 0.
    others: BTreeMap<u32, Client>,
}

impl Databases {
    pub async fn connect(connection: &Connection) -> Result<Databases, Box<dyn std::error::Error>> {
        let (url, options) = (connection.one_url()?.to_owned(), connection.client_options()?);
        Ok(Databases {
            url_client: options.clone().connect(&url).await?,
            url,
            options,
            others: BTreeMap::new(),
        })
    }

    /// Returns a client for database 0 and for every other database that has keys, each with its database's
    /// number. If the URL names a database, this returns only that database's client, with no number.
    pub async fn clients(&mut self) -> Result<Vec<(Option<u32>, Client)>, Error> {
        let url_names_database = with_database(&self.url, 0).is_none();
        if url_names_database {
            return Ok(vec![(None, self.url_client.clone())]);
        }
        let mut clients = vec![(Some(0), self.url_client.clone())];
        let databases_with_keys = self.url_client.databases().await?.unwrap_or_default();
        for db in databases_with_keys.into_iter().filter(|&db| db != 0) {
            if let Some(url) = with_database(&self.url, db).filter(|_| !self.others.contains_key(&db)) {
                self.others.insert(db, self.options.clone().connect(url).await?);
            }
            clients.push((Some(db), self.others[&db].clone()));
        }
        Ok(clients)
    }
}

/// Adds the database `db` to a URL. Returns `None` if the URL already names a database.
fn with_database(url: &str, db: u32) -> Option<String> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("redis", url));
    let (address, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let lowercase_scheme = scheme.to_ascii_lowercase();
    if query.split(['?', '&']).any(|parameter| parameter.starts_with("db=")) {
        return None;
    } else if lowercase_scheme.contains("unix") {
        return Some(format!("{url}{}db={db}", if query.is_empty() { '?' } else { '&' }));
    }
    // In a Sentinel URL, the service name comes before the database.
    let address = address.trim_end_matches('/');
    let has_database = address.matches('/').count() > usize::from(lowercase_scheme.contains("sentinel"));
    (!has_database).then(|| format!("{scheme}://{address}/{db}{query}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_database_is_added_to_each_form_of_url_that_has_none() {
        for (url, expected) in [
            ("host:1", "redis://host:1/3"),
            ("rediss://:pw@host/?protocol=3", "rediss://:pw@host/3?protocol=3"),
            ("unix:///run/s?pass=x", "unix:///run/s?pass=x&db=3"),
            ("redis+sentinel://a,b/main", "redis+sentinel://a,b/main/3"),
        ] {
            assert_eq!(super::with_database(url, 3).as_deref(), Some(expected));
            assert_eq!(super::with_database(expected, 4), None);
        }
    }
}
