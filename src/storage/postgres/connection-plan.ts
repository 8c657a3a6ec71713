// libpq's rules for hosts and TLS, as the node-postgres settings to try in turn.
import { X509Certificate } from 'node:crypto'
import { existsSync, readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { homedir } from 'node:os'
import { join } from 'node:path'
import type { ConnectionOptions, PeerCertificate, SecureVersion } from 'node:tls'
import pg from 'pg'
import { messageOf } from '../../base/core/errors.js'
import { invalidJobStore, type Parameters } from './connection-parameters.js'

/** For each host, the ways to connect to it. A later one is for when an earlier is rejected. */
export function planConnections(parameters: Parameters, env: NodeJS.ProcessEnv): pg.PoolConfig[][] {
  const [hosts = [], addresses = [], ports = []] = (['host', 'hostaddr', 'port'] as const).map(
    (name) => (parameters[name] ?? '').split(','),
  )
  const count = Math.max(hosts.length, addresses.length)
  const isPort = (port: string): boolean => /^\d*$/.test(port) && Number(port) < 2 ** 16
  if (![1, count].includes(ports.length) || !ports.every(isPort))
    throw invalidJobStore('port must be one number below 65536, or one for each host')
  const mode = sslModeOf(parameters)
  const folder = join(env.HOME || homedir(), '.postgresql')

  return Array.from({ length: count }, (_, at) => {
    const host = addresses[at] || hosts[at] || 'localhost'
    const port = Number((ports[at] ?? ports[0]) || 5432)
    const plain = { ...commonSettings(parameters), host, port, ssl: false }
    if (mode === 'disable' || host.startsWith('/')) return [withChecks(plain, parameters)]
    const readTls = () => tlsOptions(parameters, mode, hosts[at] || host, folder)
    const secure = withChecks(
      {
        ...plain,
        ssl: readTls(),
        sslnegotiation: parameters.sslnegotiation === 'direct' ? 'direct' : 'postgres',
        enableChannelBinding: parameters.channel_binding !== 'disable',
      },
      parameters,
      readTls,
    )
    if (mode === 'allow') return [withChecks(plain, parameters), secure]
    return mode === 'prefer' ? [secure, withChecks(plain, parameters)] : [secure]
  })
}

function sslModeOf({ sslmode, sslrootcert, sslnegotiation }: Parameters): string {
  const mode = sslmode ?? (sslrootcert === 'system' ? 'verify-full' : 'prefer')
  if (sslrootcert === 'system' && mode !== 'verify-full')
    throw invalidJobStore('sslrootcert=system needs sslmode=verify-full')
  if (sslnegotiation === 'direct' && !/^(require|verify)/.test(mode))
    throw invalidJobStore('sslnegotiation=direct needs sslmode=require, or a stricter one')
  return mode
}

function commonSettings(parameters: Parameters): pg.PoolConfig {
  const numberOf = (name: keyof Parameters, scale = 1): number | undefined =>
    parameters[name] === undefined ? undefined : Number(parameters[name]) * scale
  return {
    user: parameters.user,
    password: parameters.password,
    database: parameters.dbname,
    options: parameters.options,
    application_name: parameters.application_name,
    fallback_application_name: parameters.fallback_application_name ?? 'ortserve',
    connectionTimeoutMillis: numberOf('connect_timeout', 1000),
    keepAlive: parameters.keepalives !== '0',
    keepAliveInitialDelayMillis: numberOf('keepalives_idle', 1000),
    statement_timeout: numberOf('statement_timeout'),
    lock_timeout: numberOf('lock_timeout'),
    idle_in_transaction_session_timeout: numberOf('idle_in_transaction_session_timeout'),
    sslnegotiation: 'postgres',
  }
}

function tlsOptions(
  parameters: Parameters,
  mode: string,
  host: string,
  folder: string,
): ConnectionOptions {
  function read(name: keyof Parameters, defaultName: string): Buffer | undefined {
    const path = parameters[name] ?? join(folder, defaultName)
    if (parameters[name] === undefined && !existsSync(path)) return undefined
    try {
      return readFileSync(path)
    } catch (error) {
      throw invalidJobStore(`${name} cannot be read`, `${messageOf(error)}.`)
    }
  }
  const ca = parameters.sslrootcert === 'system' ? undefined : read('sslrootcert', 'root.crt')
  const cert = read('sslcert', 'postgresql.crt')
  return {
    ca,
    crl: ca && read('sslcrl', 'root.crl'),
    cert,
    key: cert && read('sslkey', 'postgresql.key'),
    passphrase: parameters.sslpassword,
    minVersion: parameters.ssl_min_protocol_version as SecureVersion | undefined,
    maxVersion: parameters.ssl_max_protocol_version as SecureVersion | undefined,
    servername: isIP(host) ? undefined : host,
    rejectUnauthorized: ca !== undefined || mode.startsWith('verify'),
    // With no root certificate, Node's are trusted, and those sign for anyone's own name.
    checkServerIdentity: (_, certificate) =>
      mode === 'verify-full' || ca === undefined ? checkName(host, certificate) : undefined,
  }
}

/** Unlike Node, libpq finds an address in the common name too. */
function checkName(host: string, { raw, subjectaltname = '' }: PeerCertificate): Error | undefined {
  const certificate = new X509Certificate(raw)
  const subject = isIP(host) && !subjectaltname.includes('IP Address:') ? 'always' : 'default'
  const isNamed =
    (isIP(host) && certificate.checkIP(host)) ||
    certificate.checkHost(host, { subject, partialWildcards: false })
  return isNamed ? undefined : new Error(`The server's certificate is not for ${host}`)
}

/** What node-postgres has no setting for. */
function withChecks(
  config: pg.PoolConfig,
  { channel_binding, target_session_attrs = 'any' }: Parameters,
  readTls?: () => ConnectionOptions,
): pg.PoolConfig {
  const unbound = (): Error =>
    new Error('SASL channel binding is required, but the server does not offer it')

  class Client extends pg.Client {
    isBound = false

    constructor(options: pg.ClientConfig = {}) {
      // The pool hides the password from a spread.
      super({ ...options, password: options.password, ssl: renewed(readTls) ?? options.ssl })
      if (channel_binding !== 'require') return
      const { connection } = this
      const reject = (): void => void connection.stream.destroy(unbound())
      // These come before the client's own listeners, which would send the password.
      connection.on('authenticationCleartextPassword', reject)
      connection.on('authenticationMD5Password', reject)
      connection.on('authenticationSASL', ({ mechanisms }: { mechanisms: string[] }) => {
        if (!readTls || !mechanisms.includes('SCRAM-SHA-256-PLUS')) reject()
      })
      connection.on('authenticationSASLFinal', () => {
        this.isBound = true
      })
    }
  }

  async function onConnect(client: pg.ClientBase): Promise<void> {
    if (channel_binding === 'require' && !(client instanceof Client && client.isBound))
      throw unbound()
    if (target_session_attrs === 'any') return
    const { rows } = await client.query('SHOW transaction_read_only')
    if (rows[0]?.transaction_read_only === 'on') throw new Error('The server is read-only')
  }
  return { ...config, Client, onConnect }
}

/** Certificates are renewed while the server runs. A file that is missing just then costs nothing. */
function renewed(readTls: (() => ConnectionOptions) | undefined): ConnectionOptions | undefined {
  try {
    return readTls?.()
  } catch {
    return undefined
  }
}
