import { dirname } from 'node:path'
import { confine } from '../../archive/paths.js'
import { ServeError } from '../../core/errors.js'
import { isRecord } from '../../core/records.js'
import { download } from '../download.js'
import { type GetOptions, HttpClient, TransferError } from '../http-client.js'
import type { Opening } from '../opening.js'
import { repoPattern } from './reference.js'

export interface HubFile {
  readonly path: string
  readonly size?: number | undefined
  readonly sha256?: string | undefined
}

/** One commit of a repository. */
export interface Snapshot {
  readonly repo: string
  readonly commit: string
  readonly task?: string | undefined
  /** The repository whose weights these are a conversion of. */
  readonly convertedFrom?: string | undefined
  readonly files: readonly HubFile[]
}

export const commitPattern = /^[\da-f]{40}$/
const largestAnswerBytes = 32 * 1024 * 1024
const mostPages = 100

/** The Hugging Face Hub, or the mirror at HF_ENDPOINT. Its methods reject with `TransferError`. */
export class HubApi {
  readonly isOffline: boolean
  readonly #client: HttpClient
  readonly #endpoint: string
  readonly #token: string | undefined

  constructor(private readonly opening: Opening) {
    const { env, logger } = opening.settings
    this.isOffline = /^(1|true|yes|on)$/i.test(env.HF_HUB_OFFLINE?.trim() ?? '')
    this.#endpoint = (env.HF_ENDPOINT?.trim() || 'https://huggingface.co').replace(/\/+$/, '')
    if (!/^https?:\/\//i.test(this.#endpoint) || !URL.canParse(this.#endpoint)) {
      throw new ServeError('INVALID_CONFIG', 'HF_ENDPOINT must be an http:// or https:// URL')
    }
    this.#token = env.HF_TOKEN?.trim() || undefined
    if (/[^!-~]/.test(this.#token ?? '')) {
      const fix = 'It has a space, a line break or a character that is not ASCII. Copy it again.'
      throw new ServeError('INVALID_CONFIG', 'HF_TOKEN is not a token', fix)
    }
    const timeoutMs = Math.ceil(Number(env.HF_HUB_DOWNLOAD_TIMEOUT) * 1000)
    const stallMs = timeoutMs > 0 ? Math.min(timeoutMs, Number.MAX_SAFE_INTEGER) : undefined
    this.#client = new HttpClient(env, logger, opening.options.signal, stallMs)
  }

  /** The snapshot at a revision. With one `known`, this asks briefly and lists no files again. */
  async snapshot(repo: string, revision: string, known?: Snapshot): Promise<Snapshot> {
    const url = this.#url(`api/models/${repo}/revision/${encodeURIComponent(revision)}`)
    const { value: info } = await this.#getJson(url, { isOptional: known !== undefined })
    if (!isRecord(info) || typeof info.sha !== 'string' || !commitPattern.test(info.sha)) {
      throw this.#notAHub()
    }
    if (info.sha === known?.commit) return known
    return {
      repo,
      commit: info.sha,
      task: typeof info.pipeline_tag === 'string' ? info.pipeline_tag : undefined,
      convertedFrom: conversionSource(info.tags),
      files: await this.#listFiles(repo, info.sha),
    }
  }

  async download({ repo, commit }: Snapshot, file: HubFile, destination: string): Promise<void> {
    const path = file.path.split('/').map(encodeURIComponent).join('/')
    await download(this.#client, this.#url(`${repo}/resolve/${commit}/${path}`), destination, {
      name: `${repo}/${file.path}`,
      place: { folder: dirname(destination), setting: 'HF_HOME' },
      size: file.size,
      sha256: file.sha256,
      authorization: this.#authorization,
      onProgress: this.opening.settings.onProgress,
    })
  }

  /** What a user can do about a failure, as a `ServeError`. */
  explain({ status, message, isPassing }: TransferError): ServeError {
    const notFound = (detail: string) => this.opening.notFound(`${message} ${detail}`)
    const failed = (detail: string) => this.opening.downloadFailed(detail, isPassing)
    if (status === 404) {
      return notFound('Check the name and the revision. A private model needs HF_TOKEN.')
    }
    // The hub gives strangers the same answer for a private model and for none.
    if (status === 401 && this.#token === undefined) {
      return notFound('Check the name. If the model is private or gated, set HF_TOKEN.')
    }
    if (status === 401) return failed(`${message} Check that HF_TOKEN is valid and may read it.`)
    if (status !== 403) return failed(message)
    return failed(
      `${message} If the model is gated, accept its terms on the hub, and set HF_TOKEN to a ` +
        'token of that account.',
    )
  }

  close(): Promise<void> {
    return this.#client.close()
  }

  get #authorization(): string | undefined {
    return this.#token && `Bearer ${this.#token}`
  }

  #url(path: string): URL {
    if (!this.isOffline) return new URL(`${this.#endpoint}/${path}`)
    throw new TransferError(
      'HF_HUB_OFFLINE is set, and the model is not in the cache. Start once without it.',
      false,
    )
  }

  async #listFiles(repo: string, commit: string): Promise<HubFile[]> {
    const files: HubFile[] = []
    const url = this.#url(`api/models/${repo}/tree/${commit}?recursive=true`)
    for (let page = 0; page < mostPages; page++) {
      const { value, link } = await this.#getJson(url)
      if (!Array.isArray(value)) throw this.#notAHub()
      for (const entry of value) files.push(...fileOf(entry))
      // Only the query is taken: a mirror may pass on a link that names the real hub.
      const next = /<[^<>?]*(\?[^<>]*)>\s*;\s*rel="next"/.exec(link)?.[1]
      if (next === undefined) return files
      url.search = next
    }
    throw new TransferError(`${repo} has more files than can be listed.`, false)
  }

  #getJson(url: URL, options: GetOptions = {}): Promise<{ value: unknown; link: string }> {
    const authorized = { ...options, authorization: this.#authorization }
    return this.#client.get(url, authorized, async ({ headers, body }) => {
      const chunks: Buffer[] = []
      let size = 0
      for await (const chunk of body as AsyncIterable<Buffer>) {
        chunks.push(chunk)
        size += chunk.length
        if (size > largestAnswerBytes) throw this.#notAHub()
      }
      try {
        return { value: JSON.parse(Buffer.concat(chunks).toString()), link: String(headers.link) }
      } catch {
        throw this.#notAHub()
      }
    })
  }

  #notAHub(): TransferError {
    const { host } = new URL(this.#endpoint)
    return new TransferError(`${host} does not answer as a model hub. Check HF_ENDPOINT.`, false)
  }
}

/** Leaves out folders, and any name that would not stay as it is inside the cache. */
function fileOf(entry: unknown): HubFile[] {
  if (!isRecord(entry) || entry.type !== 'file' || typeof entry.path !== 'string') return []
  if (confine(entry.path) !== entry.path) return []
  // The checksum of a gated file is masked.
  const checksum = isRecord(entry.lfs) ? String(entry.lfs.oid) : ''
  const sha256 = /^[\da-f]{64}$/.test(checksum) ? checksum : undefined
  const size = typeof entry.size === 'number' ? entry.size : undefined
  return [{ path: entry.path, size, sha256 }]
}

function conversionSource(tags: unknown): string | undefined {
  const prefix = 'base_model:quantized:'
  const [only, ...others] = (Array.isArray(tags) ? tags : [])
    .filter((tag): tag is string => typeof tag === 'string' && tag.startsWith(prefix))
    .map((tag) => tag.slice(prefix.length))
  return only !== undefined && others.length === 0 && repoPattern.test(only) ? only : undefined
}
