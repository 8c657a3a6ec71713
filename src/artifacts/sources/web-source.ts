// Downloads an http(s):// source.
import { join } from 'node:path'
import { unescape as percentDecode } from 'node:querystring'
import { listDataFiles } from '../onnx/model-files.js'
import { download } from './download.js'
import { HttpClient, TransferError } from './http.js'
import type { Fetched, OpenContext } from './sources.js'
import { chooseStoredName } from './store.js'

/** Downloads an archive, or an ONNX file with its data files, into a scratch folder. */
export async function fetchFromWeb(source: string, context: OpenContext): Promise<Fetched> {
  const url = new URL(source)
  const name = fileNameOf(url, context.kind.noun)
  // A name that is taken is rejected before the download.
  if (!/\.onnx$/i.test(name)) await chooseStoredName(name, context)
  const { isSigned, signal } = context.options
  const sign = isSigned ? await (await import('./s3/s3-source.js')).s3Signer(url) : undefined
  const folder = await context.makeFolder()
  const client = new HttpClient(context.settings.env, signal)
  const place = { folder, setting: 'state_dir' }
  const checkUrl = (hop: URL): void => context.requireAllowed(hop)

  async function fetchFile(from: URL, name: string, prefix = ''): Promise<void> {
    const get = (headers: Record<string, string>) => client.get(from, { headers, checkUrl, sign })
    try {
      await download({ url: from, name, get }, join(folder, name), place, context)
    } catch (error) {
      if (!(error instanceof TransferError)) throw error
      throw context.downloadFailed(prefix + error.message, error.isTransient)
    }
  }

  try {
    await fetchFile(url, name)
    const path = join(folder, name)
    for (const dataFile of (await context.kind.isBare?.(path)) ? await listDataFiles(path) : []) {
      const beside = new URL(dataFile.split('/').map(encodeURIComponent).join('/'), url)
      // A signature that covers a whole container holds for the data files too.
      beside.search = url.search
      await fetchFile(beside, dataFile, `${name} needs its data file ${dataFile} beside it, but: `)
    }
    return { path, isDownload: true, belongsInStore: true }
  } finally {
    await client.close()
  }
}

/** File systems take 255. */
const maxNameBytes = 240

/** The last segment of the URL's path, as a visible file name that holds no separator. */
function fileNameOf(url: URL, fallback: string): string {
  const segment = url.pathname.split('/').findLast(Boolean) ?? ''
  const name = percentDecode(segment).replace(/[/\\:\p{Cc}]/gu, '_')
  const end = [...name].slice(-maxNameBytes)
  while (Buffer.byteLength(end.join('')) > maxNameBytes) end.shift()
  return end.join('').replace(/^\.+/, '') || fallback
}
