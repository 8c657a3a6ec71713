import { extname } from 'node:path'

const json = 'application/json'
const jsonLines = 'application/jsonlines'

const typesByEnding: Readonly<Record<string, string>> = {
  '.json': json,
  '.jsonl': jsonLines,
  '.jsonlines': jsonLines,
  '.ndjson': jsonLines,
  '.csv': 'text/csv',
  '.tsv': 'text/tab-separated-values',
  '.txt': 'text/plain',
  '.xml': 'application/xml',
  '.npy': 'application/x-npy',
  '.pdf': 'application/pdf',
  '.gz': 'application/gzip',
  '.avif': 'image/avif',
  '.bmp': 'image/bmp',
  '.gif': 'image/gif',
  '.jpeg': 'image/jpeg',
  '.jpg': 'image/jpeg',
  '.png': 'image/png',
  '.tif': 'image/tiff',
  '.tiff': 'image/tiff',
  '.webp': 'image/webp',
  '.flac': 'audio/flac',
  '.mp3': 'audio/mpeg',
  '.wav': 'audio/wav',
}

/** Undefined for an unknown ending. With no type, as from `curl -T`, a server goes by the bytes. */
export function typeOfFile(name: string): string | undefined {
  return typesByEnding[extname(name).toLowerCase()]
}

/** The type of a request that holds one line of this file, or may hold several. */
export function typeOfLines(name: string, isGrouped: boolean): string | undefined {
  const type = typeOfFile(name.replace(/\.gz$/i, ''))
  if (type !== json && type !== jsonLines) return type
  return isGrouped ? jsonLines : json
}
