import { join } from 'node:path'
import { unescape as percentDecode } from 'node:querystring'
import { listDataFiles } from '../onnx/model-files.js'
import { download } from './download.js'
import { HttpClient, TransferError } from './http.js'
import type { Opening } from './sources.js'

/** In bytes. File systems take 255. */
const longestName = 240

/** The last segment of the URL's path, as a visible file name that holds no separator. */
export function fileNameOf(url: URL, fallback: string): string {
  const segment = url.pathname.split('/').findLast(Boolean) ?? ''
  const name = percentDecode(segment).replace(/[/\\:\p{Cc}]/gu, '_')
  const end = [...name].slice(-longestName)
  while (Buffer.byteLength(end.join('')) > longestName) end.shift()
  return end.join('').replace(/^\.+/, '') || fallback
}

/** Downloads an archive, or an ONNX file with its data files, into scratch. Returns its path. */
export async function downloadSource(
  url: URL,
  opening: Opening,
  isBare: ((path: string) => Promise<boolean>) | undefined,
): Promise<string> {
  const { isSigned, signal } = opening.options
  const sign = isSigned ? await (await import('./s3/s3-source.js')).s3Signer(url) : undefined
  const folder = await opening.makeFolder()
  const client = new HttpClient(opening.settings.env, signal)
  const place = { folder, setting: 'state_dir' }
  const checkUrl = (hop: URL): void => opening.requireAllowed(hop)

  async function fetchFile(from: URL, name: string, context = ''): Promise<void> {
    const get = (headers: Record<string, string>) => client.get(from, { headers, checkUrl, sign })
    try {
      await download({ url: from, name, get }, join(folder, name), place, opening)
    } catch (error) {
      if (!(error instanceof TransferError)) throw error
      throw opening.downloadFailed(context + error.message, error.isPassing)
    }
  }

  try {
    const name = fileNameOf(url, opening.kind.noun)
    await fetchFile(url, name)
    const path = join(folder, name)
    for (const dataFile of (await isBare?.(path)) ? await listDataFiles(path) : []) {
      const beside = new URL(dataFile.split('/').map(encodeURIComponent).join('/'), url)
      // A signature that covers a whole container holds for the data files too.
      beside.search = url.search
      await fetchFile(beside, dataFile, `${name} needs its data file ${dataFile} beside it, but: `)
    }
    return path
  } finally {
    await client.close()
  }
}
