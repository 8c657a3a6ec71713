// The client of the Hugging Face Hub's HTTP API.
import { dirname } from 'node:path'
import { isRecord, parseJsonOr } from '../../../base/core/collections.js'
import type { ServeError } from '../../../base/core/errors.js'
import { readUpTo } from '../../../base/formats/outgoing-http.js'
import { confine } from '../../../base/formats/paths.js'
import { download } from '../download.js'
import { HttpClient, rethrowAsTransferError, TransferError, withRetries } from '../http.js'
import type { OpenContext } from '../sources.js'
import type { HubEnvironment } from './hub-environment.js'

export const repoPattern = /^(\w[\w.-]*\/)?\w[\w.-]*$/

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

interface JsonPage {
  readonly value: unknown
  readonly link: string
}

export const commitPattern = /^[\da-f]{40}$/
const maxResponseBytes = 32 * 1024 * 1024
const maxPages = 100

/** The Hugging Face Hub, or the mirror at HF_ENDPOINT. Its methods reject with `TransferError`. */
export class HubApi {
  readonly #client: HttpClient
  readonly #authorization: string | undefined

  constructor(
    readonly environment: HubEnvironment,
    private readonly context: OpenContext,
  ) {
    this.#client = new HttpClient(context.settings.env, context.options.signal)
    this.#authorization = environment.token && `Bearer ${environment.token.value}`
  }

  /** The snapshot at a revision. With one `known`, this asks briefly and lists no files again. */
  async snapshot(repo: string, revision: string, known?: Snapshot): Promise<Snapshot> {
    const url = this.#url(`api/models/${repo}/revision/${encodeURIComponent(revision)}`)
    const { value: info } = await (known === undefined
      ? this.#getJson(url)
      : this.#getJsonOnce(url, this.environment.revisionWaitMs).catch(rethrowAsTransferError))
    if (!isRecord(info) || typeof info.sha !== 'string' || !commitPattern.test(info.sha)) {
      throw this.#notAHub()
    }
    if (info.sha === known?.commit) return known
    // The hub redirects a name with no organization, or an earlier name, to this one.
    const id = typeof info.id === 'string' && repoPattern.test(info.id) ? info.id : repo
    return {
      repo: id,
      commit: info.sha,
      task: typeof info.pipeline_tag === 'string' ? info.pipeline_tag : undefined,
      convertedFrom: conversionSource(info.tags),
      files: await this.#listFiles(id, info.sha),
    }
  }

  async download({ repo, commit }: Snapshot, file: HubFile, destination: string): Promise<void> {
    const path = file.path.split('/').map(encodeURIComponent).join('/')
    const url = this.#url(`${repo}/resolve/${commit}/${path}`)
    const { stallMs } = this.environment
    const get = (headers: Record<string, string>) =>
      this.#client.get(url, { headers, authorization: this.#authorization, stallMs })
    const remote = { ...file, url, name: `${repo}/${file.path}`, isImmutable: true, get }
    const place = { folder: dirname(destination), setting: 'HF_HOME' }
    await download(remote, destination, place, this.context)
  }

  /** What a user can do about a failure, as a `ServeError`. */
  explain({ details: { status }, message, isTransient }: TransferError): ServeError {
    const notFound = (detail: string) => this.context.notFound(`${message} ${detail}`)
    const failed = (detail: string) => this.context.downloadFailed(detail, isTransient)
    const { token } = this.environment
    const logIn = 'set HF_TOKEN, or run `hf auth login`'
    if (status === 404) {
      return notFound(`Check the name and the revision. For a private model, ${logIn}.`)
    }
    if (status === 401) {
      // The hub gives anonymous clients the same response for a private model and for none.
      return token === undefined
        ? notFound(`Check the name. If the model is private or gated, ${logIn}.`)
        : failed(`${message} Check that the token in ${token.source} is valid and may read it.`)
    }
    if (status !== 403) return failed(message)
    return failed(
      `${message} If the model is gated, accept its terms on the hub. Then ${logIn}, for that account.`,
    )
  }

  close(): Promise<void> {
    return this.#client.close()
  }

  #url(path: string): URL {
    const { endpoint, isOffline } = this.environment
    if (!isOffline) return new URL(`${endpoint}/${path}`)
    throw new TransferError(
      "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, and the model's files are not in ortserve's cache. Start once without it.",
      false,
    )
  }

  async #listFiles(repo: string, commit: string): Promise<HubFile[]> {
    const files: HubFile[] = []
    const url = this.#url(`api/models/${repo}/tree/${commit}?recursive=true`)
    for (let page = 0; page < maxPages; page++) {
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

  #getJson(url: URL): Promise<JsonPage> {
    return withRetries(url, this.context, () => this.#getJsonOnce(url, this.environment.stallMs))
  }

  async #getJsonOnce(url: URL, stallMs: number | undefined): Promise<JsonPage> {
    const options = { authorization: this.#authorization, stallMs }
    const { headers, body } = await this.#client.get(url, options)
    const bytes = await readUpTo(body, maxResponseBytes + 1)
    if (bytes.length > maxResponseBytes) throw this.#notAHub()
    const value = parseJsonOr(bytes.toString(), undefined)
    if (value === undefined) throw this.#notAHub()
    return { value, link: String(headers.link) }
  }

  #notAHub(): TransferError {
    const { host } = new URL(this.environment.endpoint)
    return new TransferError(`${host} does not respond as a model hub. Check HF_ENDPOINT.`, false)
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
