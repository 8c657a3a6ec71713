import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type ErrorCode, messageOf, ServeError } from '../../base/core/errors.js'
import { isRecord } from '../../base/core/records.js'
import { repeatedKeyIn } from '../../base/formats/repeated-keys.js'
import { suggest } from '../../base/formats/suggest.js'
import { decodeText } from '../../base/formats/text.js'
import { explainPlaceholder } from '../onnx/stand-ins.js'
import { confine, statIfPresent } from './paths.js'

type Fields = Record<string, unknown>

/** Raise this when an older ortserve would misread the archives that this one writes. */
const formatVersion = 1
const longestField = 1024
const largestManifestBytes = 1024 * 1024

/** What the manifests of models and of workflows have in common. */
export class ManifestFile {
  constructor(
    /** Relative to the archive's root. */
    readonly path: string,
    private readonly code: ErrorCode,
    /** The release of TorchServe's archiver whose manifest this one matches. */
    private readonly archiverVersion: string,
  ) {}

  format(fields: Fields, now: Date): string {
    const createdOn = now.toISOString().replace(/^(\d+)-(\d+)-(\d+)T([\d:]+).*/, '$3/$2/$1 $4')
    const { archiverVersion } = this
    const document = { createdOn, ...fields, archiverVersion, ortserveFormat: formatVersion }
    return `${JSON.stringify(document, null, 2)}\n`
  }

  /** Undefined if the folder has no such manifest. */
  async read(folder: string): Promise<Fields | undefined> {
    const path = join(folder, this.path)
    const stats = await statIfPresent(path)
    if (!stats?.isFile()) return undefined
    if (stats.size > largestManifestBytes) {
      throw this.#unreadable('is larger than 1 MiB, the limit. Keep data in files of its own.')
    }
    const bytes = await readFile(path)
    const standIn = explainPlaceholder(bytes)
    if (standIn !== undefined) throw this.#unreadable(`is not a manifest. ${standIn}`)
    const document = this.#parseJson(decodeText(bytes))
    if (!isRecord(document)) throw this.#unreadable('must hold a JSON object.')
    const format = typeof document.ortserveFormat === 'object' ? 0 : Number(document.ortserveFormat)
    if (format > formatVersion) {
      throw new ServeError(
        this.code,
        `The archive is in format ${format}, which needs a newer ortserve`,
        `This version reads format ${formatVersion}. Upgrade it, or make the archive again with it.`,
      )
    }
    return document
  }

  /** Other tools add keys of their own, so only one that is meant as one of `keys` is refused. */
  refuseSlips(document: Fields, section: string, keys: readonly string[]): void {
    const fields = document[section] as Fields
    for (const key of Object.keys({ ...document, ...fields })) {
      const meant = suggest(key, keys)
      if (meant === undefined || Object.hasOwn(fields, meant)) continue
      throw this.#unreadable(
        `has "${key}", which sets nothing. Write "${meant}" inside "${section}".`,
      )
    }
  }

  textField(fields: Fields, key: string): string | undefined {
    const value = fields[key] ?? ''
    if (typeof value !== 'string') throw this.#unreadable(`needs text in "${key}".`)
    const text = value.trim()
    if (text.length <= longestField && !/\p{Cc}/u.test(text)) return text || undefined
    throw this.#unreadable(
      `needs one line of at most ${longestField} characters in "${key}". Write a backslash as \\\\.`,
    )
  }

  fileField(fields: Fields, key: string): string | undefined {
    const value = this.textField(fields, key)
    if (value === undefined) return undefined
    const name = confine(value)
    if (name) return name
    throw this.invalid(
      `The manifest's ${key} is outside the archive`,
      `names ${JSON.stringify(value)}. Give a path relative to the archive's root, without "..".`,
    )
  }

  invalid(message: string, fault: string): ServeError {
    return new ServeError(this.code, message, `${this.path} ${fault}`)
  }

  #parseJson(text: string): unknown {
    if (text.includes('\0')) {
      throw this.#unreadable('is not text, or is UTF-16 with no BOM. Save it as UTF-8.')
    }
    // Read as a number, version 1.10 would become 1.1, and 2.0 would become 2.
    const unquoted = /("(?:modelVersion|modelName|workflowName)"\s*:\s*)(\d[\d.]*)(?=\s*[,}])/g
    const json = text.replaceAll('\u00a0', ' ').replace(unquoted, '$1"$2"')
    let document: unknown
    try {
      document = JSON.parse(json)
    } catch (error) {
      throw this.#unreadable(`is not valid JSON: ${messageOf(error).replace(/\s+/g, ' ')}`)
    }
    const repeated = repeatedKeyIn(json)
    if (repeated === undefined) return document
    throw this.#unreadable(`has the key "${repeated}" twice. Keep one of them.`)
  }

  #unreadable(fault: string): ServeError {
    return this.invalid('Failed to parse signature.json.', fault)
  }
}
