// S3's operations, through AWS's SDK. Only `withS3` imports this file.
import { createReadStream } from 'node:fs'
import type { Readable } from 'node:stream'
import {
  AbortMultipartUploadCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  paginateListObjectsV2,
  S3Client,
  S3ServiceException,
} from '@aws-sdk/client-s3'
import { Upload } from '@aws-sdk/lib-storage'
import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS } from '@smithy/core/config'
import { UndiciHttpHandler } from '@smithy/undici-http-handler'
import { EnvHttpProxyAgent } from 'undici'
import { messageOf, ServeError, TransientError } from '../../../base/core/errors.js'
import { proxyOptions } from '../../../base/formats/outgoing-http.js'
import { isHttpUrl } from '../../../base/formats/paths.js'
import {
  defaultStallMs,
  type FileResponse,
  networkError,
  statusError,
  type TransferError,
} from '../http.js'

export interface S3Object {
  /** Below the prefix that was listed. A folder's ends in a slash. */
  readonly name: string
  readonly bytes: number
}

const partBytes = 8 * 2 ** 20
const maxParts = 10_000
/** How long a cancel or a shutdown waits for S3 to drop the parts of an upload. */
const abortTimeoutMs = 2000

/** S3, or the operator's own server. Its methods take `s3://` URLs, and reject with a `ServeError`. */
export class S3 {
  readonly #client: S3Client
  readonly #abort: { abortSignal?: AbortSignal }

  private constructor(
    readonly settings: S3Settings,
    signal: AbortSignal | undefined,
  ) {
    const isOtherServer = settings.endpoint !== undefined
    const timeouts = { headersTimeout: defaultStallMs, bodyTimeout: defaultStallMs }
    const dispatcher = new EnvHttpProxyAgent({ ...proxyOptions(process.env), ...timeouts })
    this.#abort = { abortSignal: signal }
    this.#client = new S3Client({
      region: settings.region,
      followRegionRedirects: true,
      // Other servers seldom have a host name for each bucket, or know AWS's newer checksums.
      forcePathStyle: isOtherServer,
      ...(isOtherServer && {
        requestChecksumCalculation: 'WHEN_REQUIRED',
        responseChecksumValidation: 'WHEN_REQUIRED',
      }),
      requestHandler: new UndiciHttpHandler({ dispatcher }),
    })
  }

  static async open(signal: AbortSignal | undefined): Promise<S3> {
    return new S3(await readS3Settings(), signal)
  }

  /** `url` is what they are needed for. */
  credentials(url: string) {
    return this.#try('read', url, () => this.#client.config.credentials())
  }

  /** Undefined if there is no such object. */
  async sizeOf(url: string): Promise<number | undefined> {
    const object = objectAt(url)
    if (object.Key === '' || object.Key.endsWith('/')) return undefined
    const head = () => this.#client.send(new HeadObjectCommand(object), this.#abort).catch(orAbsent)
    return (await this.#try('read', url, head))?.ContentLength
  }

  list(url: string, depth: 'top' | 'all'): Promise<S3Object[]> {
    const { Bucket, Key } = objectAt(url)
    const Prefix = Key.replace(/(?<=[^/])$/, '/')
    const request = { Bucket, Prefix, Delimiter: depth === 'top' ? '/' : undefined }
    return this.#try('list', url, async () => {
      const found: S3Object[] = []
      const pages = paginateListObjectsV2({ client: this.#client }, request, this.#abort)
      for await (const page of pages) {
        const folders = (page.CommonPrefixes ?? []).map((it) => ({ Key: it.Prefix, Size: 0 }))
        for (const { Key: key = '', Size = 0 } of [...folders, ...(page.Contents ?? [])])
          if (key !== Prefix) found.push({ name: key.slice(Prefix.length), bytes: Size })
      }
      return found
    })
  }

  /** Undefined if there is no such object. */
  readText(url: string): Promise<string | undefined> {
    return this.#try('read', url, async () => {
      const found = await this.#client
        .send(new GetObjectCommand(objectAt(url)), this.#abort)
        .catch(orAbsent)
      return found?.Body?.transformToString()
    })
  }

  /** `range` is the value of that header. */
  get(url: string, range: string | undefined): Promise<FileResponse> {
    return this.#try('read', url, async () => {
      const command = new GetObjectCommand({ ...objectAt(url), Range: range })
      const found = await this.#client.send(command, this.#abort)
      const headers = {
        'content-length': found.ContentLength?.toString(),
        'content-range': found.ContentRange,
        etag: found.ETag,
      }
      const statusCode = found.ContentRange === undefined ? 200 : 206
      return { statusCode, headers, body: found.Body as Readable }
    })
  }

  /** A large file goes in parts. The object appears whole, or not at all. */
  upload(
    url: string,
    content: { readonly path: string; readonly bytes: number } | string,
    onProgress: (sentBytes: number) => void = () => {},
  ): Promise<void> {
    const isText = typeof content === 'string'
    return this.#try('write', url, async () => {
      const Body = isText ? content : createReadStream(content.path)
      const partSize = Math.max(partBytes, isText ? 0 : Math.ceil(content.bytes / maxParts))
      const upload = new Upload({
        client: this.#uploadClient(),
        params: { ...objectAt(url), Body },
        partSize,
      })
      upload.on('httpUploadProgress', ({ loaded = 0 }) => onProgress(loaded))
      await upload.done().finally(() => {
        if (typeof Body !== 'string') Body.destroy()
      })
    })
  }

  async remove(url: string): Promise<void> {
    await this.#try('delete', url, () => this.#client.send(new DeleteObjectCommand(objectAt(url))))
  }

  close(): void {
    this.#client.destroy()
  }

  /** The SDK's own `abort` leaves the parts that are in progress running, and retrying. */
  #uploadClient(): S3Client {
    const client = this.#client
    const send = (command: Parameters<S3Client['send']>[0]): Promise<unknown> =>
      command instanceof AbortMultipartUploadCommand
        ? // Its failure would hide why the upload ended.
          client.send(command, { abortSignal: AbortSignal.timeout(abortTimeoutMs) }).catch(() => {})
        : client.send(command, this.#abort)
    return Object.assign(Object.create(client), { send })
  }

  #try<Result>(verb: string, url: string, work: () => Promise<Result>): Promise<Result> {
    return work().catch((error: unknown) => {
      throw error instanceof ServeError ? error : toServeError(`Cannot ${verb} ${url}`, error)
    })
  }
}

/** As in the AWS CLI, the key is taken as it is written, with no percent-decoding. */
function objectAt(url: string): { Bucket: string; Key: string } {
  const [, Bucket, Key = ''] = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/is.exec(url) ?? []
  if (Bucket !== undefined) return { Bucket, Key }
  const detail =
    'Write it as s3://BUCKET/KEY. Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.'
  throw new ServeError('BAD_REQUEST', 'That is not a valid s3:// URL', detail)
}

function orAbsent(error: unknown): undefined {
  if (error instanceof S3ServiceException && ['NotFound', 'NoSuchKey'].includes(error.name))
    return undefined
  throw error
}

/** The `cause` of a failure of the network or the server is a `TransferError`. */
function toServeError(message: string, error: unknown): ServeError {
  if (error instanceof Error && error.name === 'CredentialsProviderError') {
    const detail =
      "There are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the server's environment, or give it a profile or a role."
    return new ServeError('DOWNLOAD_FAILED', message, detail)
  }
  const cause = error instanceof S3ServiceException ? fromServiceError(error) : networkError(error)
  if (cause.details.isUnreachable) cause.message += ' Check AWS_REGION and AWS_ENDPOINT_URL too.'
  const Kind = cause.isTransient || cause.details.status === undefined ? TransientError : ServeError
  return Object.assign(new Kind('DOWNLOAD_FAILED', message, cause.message), { cause })
}

function fromServiceError(error: S3ServiceException): TransferError {
  const status = error.$metadata.httpStatusCode ?? 500
  const cause = messageOf(error).replace(/\.$/, '')
  const denied = `Access was denied (${status}). Check the credentials, and the bucket's policy.`
  const absent = `${cause}. Check the bucket's name, and create it if it is new.`
  const message = { 401: denied, 403: denied, 404: absent }[status] ?? `${cause} (${status}).`
  return statusError(message, status, error.$response?.headers ?? {})
}

interface S3Settings {
  readonly region: string
  /** The operator's own server, in place of AWS. */
  readonly endpoint: URL | undefined
}

/** From the variables, else from the profile, in the order that AWS's tools share. */
async function readS3Settings(): Promise<S3Settings> {
  // The SDK by itself knows no AWS_DEFAULT_REGION, and has no region to fall back on.
  const region = loadConfig(
    {
      environmentVariableSelector: (env) => env.AWS_REGION || env.AWS_DEFAULT_REGION || undefined,
      configFileSelector: (profile) => profile.region,
      default: 'us-east-1',
    },
    NODE_REGION_CONFIG_FILE_OPTIONS,
  )
  const isIgnored = loadConfig({
    environmentVariableSelector: (env) => env.AWS_IGNORE_CONFIGURED_ENDPOINT_URLS || undefined,
    configFileSelector: (profile) => profile.ignore_configured_endpoint_urls,
    default: 'false',
  })
  // The SDK finds it too, but does not say so until it sends a request.
  const configured = loadConfig({
    environmentVariableSelector: (env) =>
      env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined,
    configFileSelector: (profile, sections) =>
      sections?.[`services.${profile.services}`]?.['s3.endpoint_url'] ?? profile.endpoint_url,
    default: '',
  })
  const endpoint = /^true$/i.test(await isIgnored()) ? '' : await configured()
  if (endpoint !== '' && !isHttpUrl(endpoint)) {
    const message = "AWS_ENDPOINT_URL, or the profile's endpoint_url, must be an http(s):// URL"
    throw new ServeError('INVALID_CONFIG', message)
  }
  return { region: await region(), endpoint: endpoint === '' ? undefined : new URL(endpoint) }
}
