// The Content-Type to send a file with.

import { extname } from 'node:path'
import mime from 'mime'
import { jsonType } from './body.js'

const jsonLines = 'application/jsonlines'

/** mime lacks these, or gives them a name that servers do not expect. */
const ownTypes: Readonly<Record<string, string>> = {
  '.flac': 'audio/flac',
  '.jfif': 'image/jpeg',
  '.jsonl': jsonLines,
  '.jsonlines': jsonLines,
  '.ndjson': jsonLines,
  '.npy': 'application/x-npy',
}

/** For other endings, such as `.log` or `.bin`, the content is a better guide. */
const reliable = /^(image|audio|video)\/|^application\/(json|xml|pdf|gzip)$/

/** Undefined for an unknown ending. With no type, as from `curl -T`, a server goes by the bytes. */
export function typeOfFile(name: string): string | undefined {
  const ending = extname(name).toLowerCase()
  const type = mime.getType(ending) ?? ''
  const isReliable = reliable.test(type) || ['.csv', '.tsv', '.txt'].includes(ending)
  return ownTypes[ending] ?? (isReliable ? type : undefined)
}

/** The type of a request that holds one line of this file, or may hold several. */
export function typeOfLines(name: string, isGrouped: boolean): string | undefined {
  const type = typeOfFile(name.replace(/\.gz$/i, ''))
  if (type !== jsonType && type !== jsonLines) return type
  return isGrouped ? jsonLines : jsonType
}
