import { readFile } from 'node:fs/promises'
import { rethrowAs, ServeError } from '../../base/core/errors.js'
import { isRecord, parseJsonOr } from '../../base/core/records.js'
import { decodeText } from '../../base/formats/text-file.js'
import { accessKey } from '../../base/formats/values.js'
import { digestOf, type Key, type PortKeyName } from './access.js'

/** Expiry is in milliseconds since 1970. */
export type PortKeys = Readonly<Record<PortKeyName, readonly Key[]>>

const shape = 'Write {"inference": ["KEY"], "management": ["KEY"]}.'

export function readKeyFile(path: string): Promise<string> {
  return readFile(path).then(
    decodeText,
    rethrowAs('INVALID_CONFIG', `Cannot read the key_file ${path}`),
  )
}

/** TorchServe's key file, in which any entry may be a list or bare text. No error quotes the file. */
export function parseKeyFile(text: string, path: string): PortKeys {
  const refuse = (cause: string): ServeError =>
    new ServeError('INVALID_CONFIG', `The key_file ${path} is not valid`, cause)
  const file = parseJsonOr(text, undefined)
  if (file === undefined) throw refuse(`It is not JSON. ${shape}`)
  if (!isRecord(file) || (file.inference ?? file.management) === undefined) {
    throw refuse(`It names no keys. ${shape}`)
  }
  const keysFor = (name: PortKeyName): Key[] =>
    [file[name] ?? []].flat().map((entry: unknown, index) => {
      const { key, 'expiration time': expiry, ...others } = isRecord(entry) ? entry : { key: entry }
      const secret = accessKey.parse(key)
      const which = `Entry ${index + 1} of "${name}"`
      if (secret === undefined) throw refuse(`${which} must be ${accessKey.expected}.`)
      // A misspelt expiry would keep the key alive. It is not named, since it may be a secret.
      if (Object.keys(others).length > 0)
        throw refuse(`${which} may have only "key" and "expiration time".`)
      const expiresAt = expiry === undefined ? Number.POSITIVE_INFINITY : parseTime(expiry)
      if (!Number.isNaN(expiresAt)) return { digest: digestOf(secret), expiresAt }
      throw refuse(`${which} needs its "expiration time" as in 2030-01-31T12:00:00Z.`)
    })
  return { inference: keysFor('inference'), management: keysFor('management') }
}

/** `Date.parse` alone would guess at 01/02/2030. */
function parseTime(time: unknown): number {
  return typeof time === 'string' && /^\d{4}-\d\d-\d\d/.test(time) ? Date.parse(time) : Number.NaN
}
