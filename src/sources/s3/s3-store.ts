// A model or workflow store that is a prefix in S3.
import { stat } from 'node:fs/promises'
import { isHousekeeping } from '../../archive/file-list.js'
import { placeIn } from '../../formats/paths.js'
import type { SourceKind } from '../source-kinds.js'
import { withS3 } from './connect.js'

export function listS3Store(store: string, kind: SourceKind): Promise<string[]> {
  return withS3(undefined, async (s3) => {
    const names = (await s3.list(store, 'top')).map(({ name }) => name)
    // An unpacked workflow cannot be told from a model without reading it, so a folder is a model.
    const isOfKind = (name: string): boolean =>
      name.endsWith('/') ? kind.noun === 'model' : kind.endings.test(name)
    return names
      .filter((name) => isOfKind(name) && !isHousekeeping(name))
      .map((name) => name.replace(/\/$/, ''))
      .sort()
  })
}

export async function isInS3Store(store: string, name: string): Promise<boolean> {
  return (await withS3(undefined, (s3) => s3.sizeOf(placeIn(store, name)))) !== undefined
}

export async function putInS3Store(
  url: string,
  path: string,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { size: bytes } = await stat(path)
  await withS3(signal, (s3) => s3.upload(url, { path, bytes }))
}

export function removeFromS3(url: string): Promise<void> {
  return withS3(undefined, (s3) => s3.remove(url))
}
