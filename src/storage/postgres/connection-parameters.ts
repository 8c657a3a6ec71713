// A postgres:// URL and the PG* variables, read as libpq reads them.
import { unescape as percentDecode } from 'node:querystring'
import { ServeError } from '../../base/core/errors.js'

/** Each parameter, with the variable that stands in for it. */
const variables = {
  host: 'PGHOST',
  hostaddr: 'PGHOSTADDR',
  port: 'PGPORT',
  dbname: 'PGDATABASE',
  user: 'PGUSER',
  password: 'PGPASSWORD',
  options: 'PGOPTIONS',
  application_name: 'PGAPPNAME',
  fallback_application_name: '',
  connect_timeout: 'PGCONNECT_TIMEOUT',
  keepalives: '',
  keepalives_idle: '',
  target_session_attrs: 'PGTARGETSESSIONATTRS',
  channel_binding: 'PGCHANNELBINDING',
  gssencmode: 'PGGSSENCMODE',
  sslmode: 'PGSSLMODE',
  sslnegotiation: 'PGSSLNEGOTIATION',
  sslrootcert: 'PGSSLROOTCERT',
  sslcrl: 'PGSSLCRL',
  sslcert: 'PGSSLCERT',
  sslkey: 'PGSSLKEY',
  sslpassword: '',
  ssl_min_protocol_version: 'PGSSLMINPROTOCOLVERSION',
  ssl_max_protocol_version: 'PGSSLMAXPROTOCOLVERSION',
  // node-postgres's own.
  statement_timeout: '',
  lock_timeout: '',
  idle_in_transaction_session_timeout: '',
}

export type Parameters = Partial<Record<keyof typeof variables, string>>

/** They change neither which server is reached nor how it is trusted. */
const ignored =
  /^(client_encoding|keepalives_(interval|count)|tcp_user_timeout|sslcompression|sslsni|load_balance_hosts|uselibpqcompat|query_timeout)$/

/** To ignore one of these would reach another server, or check less than was asked. */
const unsupportedVariables = ['PGSERVICE', 'PGREQUIREAUTH', 'PGREQUIREPEER', 'PGSSLCRLDIR']

const wholeNumber = ['[0-9]+']
const tlsVersions = ['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3']
const choices: Partial<Record<keyof Parameters, readonly string[]>> = {
  sslmode: ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full'],
  sslnegotiation: ['postgres', 'direct'],
  channel_binding: ['disable', 'prefer', 'require'],
  gssencmode: ['disable', 'prefer'],
  target_session_attrs: ['any', 'read-write', 'primary'],
  ssl_min_protocol_version: tlsVersions,
  ssl_max_protocol_version: tlsVersions,
  connect_timeout: wholeNumber,
  keepalives: wholeNumber,
  keepalives_idle: wholeNumber,
  statement_timeout: wholeNumber,
  lock_timeout: wholeNumber,
  idle_in_transaction_session_timeout: wholeNumber,
}

/** How JDBC's and node-postgres's URLs say it. */
const sslWords = new Map([
  ['true', 'require'],
  ['1', 'require'],
  ['no-verify', 'require'],
  ['false', 'disable'],
  ['0', 'disable'],
])

export function invalidJobStore(problem: string, fix?: string): ServeError {
  return new ServeError('INVALID_CONFIG', `job_store: ${problem}`, fix)
}

/** `host`, `hostaddr` and `port` are lists, with commas. */
export function readParameters(url: string, env: NodeJS.ProcessEnv): Parameters {
  const unsupported = unsupportedVariables.find((name) => env[name])
  if (unsupported) throw invalidJobStore(`${unsupported} is not supported`, 'Unset it.')
  const given = readUrl(url)
  const parameters: Parameters = {}
  for (const name of Object.keys(variables) as (keyof Parameters)[]) {
    const written = given.get(name) || env[variables[name]]
    given.delete(name)
    if (!written) continue
    const value = name === 'sslmode' && written === 'no-verify' ? 'require' : written
    const allowed = choices[name]
    if (allowed && !new RegExp(`^(${allowed.join('|')})$`).test(value)) {
      const expected = allowed === wholeNumber ? 'a whole number' : `one of ${allowed.join(', ')}`
      throw invalidJobStore(`${name} must be ${expected}, not ${JSON.stringify(value)}`)
    }
    parameters[name] = value
  }
  const unknown = [...given.keys()].find((name) => !ignored.test(name))
  if (unknown === undefined) return parameters
  const fix = unknown === 'passfile' ? 'Set PGPASSFILE instead.' : 'Take it out of the URL.'
  throw invalidJobStore(`the parameter ${JSON.stringify(unknown)} is not supported`, fix)
}

/** `URL` cannot read it, since it may have several hosts, or a user and no host. */
function readUrl(url: string): Map<string, string> {
  const form = /^\w+:\/\/(?:([^:/?]*)(?::([^/?]*))?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s
  const [, user = '', password = '', hosts = '', dbname = '', query] = form.exec(url) ?? []
  const servers = hosts.split(',').map((it) => /^(?:\[(.*)\]|([^:]*)):?(.*)$/s.exec(it) ?? [])
  const host = servers.map(([, ipv6, name]) => ipv6 ?? name).join()
  const port = servers.map((server) => server[3]).join()
  const parts = Object.entries({ user, password, host, port, dbname })
  const given = new Map([
    ...parts.map(([name, value]) => [name, percentDecode(value)] as const),
    ...new URLSearchParams(query),
  ])
  const ssl = given.get('ssl')
  if (ssl !== undefined && !given.has('sslmode')) given.set('sslmode', sslWords.get(ssl) ?? ssl)
  given.delete('ssl')
  return given
}
