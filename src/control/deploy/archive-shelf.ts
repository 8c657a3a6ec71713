// Where deployments keep their archives: a folder, or a prefix in S3.
import { copyFile, open, readFile, stat } from 'node:fs/promises'
import { basename } from 'node:path'
import { writeWhole } from '../../artifacts/archive/write.js'
import { withS3 } from '../../artifacts/sources/s3/connect.js'
import { isRecord } from '../../base/core/records.js'
import { isS3Url, placeIn } from '../../base/formats/paths.js'
import { sha256Of, statIfPresent } from '../../base/system/files.js'
import { writeAtomically } from '../../storage/state-folder.js'
import { parsedOrText } from './asking.js'
import type { ModelFacts, StoredArchive } from './record.js'

/** Of the receipt beside each archive. It is written last, so it shows that the archive is whole. */
const format = 1

/** Its name matches `deployedArchive`. */
export function archivePlace(store: string, model: string, recipe: string): string {
  const name = model
    .replace(/[^\w.-]/g, '_')
    .replace(/^\./, '_')
    .slice(0, 100)
  return placeIn(store, `${name}.deployed-${recipe.slice(0, 16)}.mar`)
}

/** Undefined unless the archive is there with a receipt that this version can read. */
export async function findArchive(
  url: string,
  signal: AbortSignal,
): Promise<{ archive: StoredArchive; facts: ModelFacts } | undefined> {
  const [text, size] = isS3Url(url)
    ? await withS3(signal, (s3) => Promise.all([s3.readText(`${url}.json`), s3.sizeOf(url)]))
    : [
        await readFile(`${url}.json`, 'utf8').catch(() => undefined),
        (await statIfPresent(url))?.size,
      ]
  const receipt = parsedOrText(text ?? '')
  if (!isRecord(receipt) || receipt.format !== format || size === undefined) return undefined
  const { sha256, bytes, facts } = receipt
  if (bytes !== size || typeof sha256 !== 'string' || !isRecord(facts)) return undefined
  return { archive: { url, sha256, bytes: size }, facts: facts as unknown as ModelFacts }
}

export async function storeArchive(
  path: string,
  url: string,
  facts: ModelFacts | undefined,
  signal: AbortSignal,
  onProgress: (sentBytes: number, totalBytes: number) => void,
): Promise<StoredArchive> {
  const [sha256, { size: bytes }] = await Promise.all([sha256Of(path, signal), stat(path)])
  const beside = [
    [`${url}.sha256`, `${sha256}  ${basename(url)}\n`],
    [`${url}.json`, `${JSON.stringify({ format, sha256, bytes, facts }, null, 2)}\n`],
  ] as const
  if (isS3Url(url)) {
    await withS3(signal, async (s3) => {
      await s3.upload(url, { path, bytes }, (sent) => onProgress(sent, bytes))
      for (const [place, text] of beside) await s3.upload(place, text)
    })
  } else {
    await writeWhole(url, signal, async (partial) => {
      await copyFile(path, partial)
      const file = await open(partial, 'r+')
      await file.sync().finally(() => file.close())
    })
    for (const [place, text] of beside) await writeAtomically(place, text)
  }
  return { url, sha256, bytes }
}
