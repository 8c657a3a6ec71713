// The TLS certificate: read from the config's files and kept up to date, or else self-signed.

import { readFile } from 'node:fs/promises'
import { hostname } from 'node:os'
import { createSecureContext, type SecureContextOptions } from 'node:tls'
import { isDeepStrictEqual } from 'node:util'
import type { ServerValues } from '../../base/config/server-keys.js'
import type { Cancel, Clock } from '../../base/core/clock.js'
import { messageOf, rethrowAs, ServeError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { decodeText } from '../../base/formats/text-file.js'
import { keepRereading } from './reread.js'

type TlsSettings = Pick<
  ServerValues,
  'keystore' | 'keystore_pass' | 'keystore_type' | 'private_key_file' | 'certificate_file'
>

export interface Certificate {
  readonly current: SecureContextOptions
  /** Calls back each time that the files are replaced by valid ones. */
  follow(onChange: (next: SecureContextOptions) => void): Cancel
}

const rereadMs = 2000
/** The first bytes of Java's own formats, JKS and JCEKS. */
const javaStore = /^(feedfeed|cececece)/

/** In TorchServe's order: the keystore, else the PEM pair, else a self-signed certificate. */
export async function loadCertificate(
  settings: TlsSettings,
  clock: Clock,
  logger: Logger,
): Promise<Certificate> {
  const first = await readFiles(settings)
  if (first === undefined) {
    logger.warn(
      'https uses a self-signed certificate, which clients cannot verify. Set private_key_file and certificate_file.',
    )
    return { current: await selfSigned(), follow: () => () => {} }
  }
  check(first, settings)
  return {
    current: first,
    follow(onChange) {
      let seen = first
      const reread = async (): Promise<void> => {
        const next = (await readFiles(settings)) ?? seen
        if (isDeepStrictEqual(next, seen)) return
        check(next, settings)
        onChange(next)
        seen = next
        logger.info('The TLS certificate has changed, and new connections use it.')
      }
      return keepRereading(clock, rereadMs, reread, (cause) =>
        logger.error(`The earlier certificate stays in use. ${cause}`),
      )
    },
  }
}

async function readFiles(settings: TlsSettings): Promise<SecureContextOptions | undefined> {
  const { keystore, keystore_pass, private_key_file, certificate_file } = settings
  const read = (key: string, path: string | undefined): Promise<Buffer> => {
    if (path === undefined) {
      const message = `${key} is not set, and https needs both private_key_file and certificate_file`
      return Promise.reject(new ServeError('INVALID_CONFIG', message))
    }
    return readFile(path).catch(rethrowAs('INVALID_CONFIG', `Cannot read the ${key} ${path}`))
  }
  if (keystore !== undefined) {
    return { pfx: await read('keystore', keystore), passphrase: keystore_pass ?? 'changeit' }
  }
  if ((private_key_file ?? certificate_file) === undefined) return undefined
  return {
    key: decodeText(await read('private_key_file', private_key_file)),
    cert: decodeText(await read('certificate_file', certificate_file)),
  }
}

function check(options: SecureContextOptions, settings: TlsSettings): void {
  try {
    createSecureContext(options)
  } catch (error) {
    const { keystore, private_key_file, certificate_file } = settings
    const files = keystore ?? `${private_key_file} and ${certificate_file}`
    const detail = `${messageOf(error)}. ${adviceFor(options, settings, messageOf(error))}`
    throw new ServeError('INVALID_CONFIG', `Cannot use ${files} for https`, detail)
  }
}

function adviceFor({ pfx }: SecureContextOptions, settings: TlsSettings, problem: string): string {
  if (!Buffer.isBuffer(pfx)) {
    return 'They must be an unencrypted PEM key and the PEM certificate that belongs to it.'
  }
  // OpenSSL gives this error no code.
  if (/mac verify/i.test(problem)) return 'keystore_pass is wrong.'
  const isJava = javaStore.test(pfx.toString('hex', 0, 4))
  const kind = isJava ? "in Java's own format" : `an old or damaged ${settings.keystore_type} file`
  return `It is ${kind}. Convert it with a current Java: keytool -importkeystore -srckeystore OLD -destkeystore NEW.p12 -deststoretype PKCS12`
}

async function selfSigned(): Promise<SecureContextOptions> {
  const { generate } = await import('selfsigned')
  const names = [...new Set(['localhost', hostname()])].map((value) => ({
    type: 2 as const,
    value,
  }))
  const addresses = ['127.0.0.1', '::1'].map((ip) => ({ type: 7 as const, ip }))
  const made = await generate([{ name: 'commonName', value: 'localhost' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    extensions: [{ name: 'subjectAltName', altNames: [...names, ...addresses] }],
  })
  return { key: made.private, cert: made.cert }
}
