import { createReadStream, createWriteStream } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { dirname } from 'node:path'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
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
import { orNoRoom } from '../../archive/disk.js'
import { messageOf, PassingError, ServeError, systemCodeOf } from '../../core/errors.js'

export interface S3Object {
  /** Below the prefix that was listed. A folder's ends in a slash. */
  readonly name: string
  readonly bytes: number
}

const partBytes = 8 * 2 ** 20
const mostParts = 10_000
/** How long a cancel or a shutdown waits for S3 to drop the parts of an upload. */
const tidyMs = 2000

/** S3, or the server at AWS_ENDPOINT_URL. Its methods take `s3://` URLs, and reject with a `ServeError`. */
export class S3 {
  readonly #client: S3Client
  readonly #abort: { abortSignal?: AbortSignal }

  constructor(env: NodeJS.ProcessEnv, signal: AbortSignal | undefined) {
    const isOtherServer = Boolean(env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL)
    const region = env.AWS_REGION || env.AWS_DEFAULT_REGION
    this.#abort = { abortSignal: signal }
    this.#client = new S3Client({
      region: region || (env.AWS_PROFILE ? undefined : 'us-east-1'),
      followRegionRedirects: true,
      // Other servers seldom have a host name for each bucket, or know AWS's newer checksums.
      forcePathStyle: isOtherServer,
      ...(isOtherServer && {
        requestChecksumCalculation: 'WHEN_REQUIRED',
        responseChecksumValidation: 'WHEN_REQUIRED',
      }),
      requestHandler: { connectionTimeout: 10_000, socketTimeout: 60_000 },
    })
  }

  /** Undefined if there is no such object. */
  async sizeOf(url: string): Promise<number | undefined> {
    const object = objectAt(url)
    if (object.Key === '' || object.Key.endsWith('/')) return undefined
    return this.#try('read', url, async () => {
      const found = await this.#client
        .send(new HeadObjectCommand(object), this.#abort)
        .catch(orAbsent)
      return found?.ContentLength
    })
  }

  list(url: string, depth: 'top' | 'all'): Promise<S3Object[]> {
    const { Bucket, Key } = objectAt(url)
    const Prefix = Key.replace(/(?<=[^/])$/, '/')
    const order = { Bucket, Prefix, Delimiter: depth === 'top' ? '/' : undefined }
    return this.#try('list', url, async () => {
      const found: S3Object[] = []
      for await (const page of paginateListObjectsV2(
        { client: this.#client },
        order,
        this.#abort,
      )) {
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

  download(url: string, path: string, onBytes: (count: number) => void): Promise<void> {
    return this.#try('read', url, async () => {
      await mkdir(dirname(path), { recursive: true })
      const { Body } = await this.#client.send(new GetObjectCommand(objectAt(url)), this.#abort)
      const body = Body as Readable
      const saved = pipeline(body, createWriteStream(path), { signal: this.#abort.abortSignal })
      body.on('data', (chunk: Buffer) => onBytes(chunk.length))
      await saved.catch((error: unknown) => {
        throw orNoRoom(error, url, { folder: dirname(path), setting: 'state_dir' })
      })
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
      const partSize = Math.max(partBytes, isText ? 0 : Math.ceil(content.bytes / mostParts))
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

  /** The SDK's own `abort` leaves the parts that are under way running, and retrying. */
  #uploadClient(): S3Client {
    const client = this.#client
    const send = (command: Parameters<S3Client['send']>[0]): Promise<unknown> =>
      command instanceof AbortMultipartUploadCommand
        ? // Its failure would hide why the upload ended.
          client.send(command, { abortSignal: AbortSignal.timeout(tidyMs) }).catch(() => {})
        : client.send(command, this.#abort)
    return Object.assign(Object.create(client), { send })
  }

  #try<Result>(verb: string, url: string, work: () => Promise<Result>): Promise<Result> {
    return work().catch((error: unknown) => {
      throw error instanceof ServeError ? error : explained(`Cannot ${verb} ${url}`, error)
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

function explained(message: string, error: unknown): ServeError {
  const lasting = (detail: string): ServeError => new ServeError('DOWNLOAD_FAILED', message, detail)
  const keys =
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the server's environment, or give it a role."
  if (error instanceof Error && error.name === 'CredentialsProviderError')
    return lasting(`There are no AWS credentials. ${keys}`)
  const status = error instanceof S3ServiceException ? error.$metadata.httpStatusCode : undefined
  const cause = (messageOf(error) || systemCodeOf(error))?.replace(/\.$/, '')
  if (status === 401 || status === 403)
    return lasting(`Access was denied (${status}). Check the credentials, and the bucket's policy.`)
  if (status === 404)
    return lasting(`${cause}. Check the bucket's name, and create it if it is new.`)
  if (status !== undefined && status < 500 && status !== 408 && status !== 429)
    return lasting(`${cause} (${status}).`)
  const advice = status === undefined ? ' Check the network, AWS_REGION and AWS_ENDPOINT_URL.' : ''
  return new PassingError('DOWNLOAD_FAILED', message, `${cause}.${advice}`)
}
