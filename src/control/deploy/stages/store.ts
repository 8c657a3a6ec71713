// The stage that packs the model, and keeps the archive in a folder or under a prefix in S3.
import { copyFile, open, readFile, rm, stat } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { listFolder } from '../../../artifacts/archive/file-list.js'
import { manifestPath } from '../../../artifacts/archive/manifest.js'
import { writeWhole } from '../../../artifacts/archive/write.js'
import { writeZip } from '../../../artifacts/archive/zip.js'
import { withS3 } from '../../../artifacts/sources/s3/connect.js'
import { isRecord } from '../../../base/core/collections.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { isS3Url, placeIn } from '../../../base/formats/paths.js'
import { sha256Of, statIfPresent } from '../../../base/system/files.js'
import { writeAtomically } from '../../../storage/state-folder.js'
import { parsedOrText } from '../model-calls.js'
import type { ModelFacts, StoredArchive } from '../record.js'
import type { Stage, StageContext } from '../stage.js'

/** Of the receipt beside each archive. It is written last, so it shows that the archive is whole. */
const format = 1

export const storeStage: Stage = async (context) => {
  const { deployment, stage, store, signal } = context
  const url = archiveUrl(store, deployment.name, deployment.recipe ?? '')
  const earlier = deployment.archive ?? (await findArchive(url, signal))?.archive
  deployment.archive = earlier ?? (await packAndStore(url, context))
  stage.result = { ...deployment.archive, reused: earlier !== undefined }
  return `${url}, ${formatBytes(deployment.archive.bytes)}${earlier ? ' (already stored)' : ''}`
}

async function packAndStore(
  url: string,
  { deployment, stage, folders, signal }: StageContext,
): Promise<StoredArchive> {
  const folder = deployment.spec.quantize ? folders.quantized : folders.fetched
  const path = join(folders.root, 'archive.mar')
  const files = await listFolder(folder)
  files.delete(manifestPath)
  const manifest = await readFile(join(folder, manifestPath), 'utf8')
  stage.summary = 'Writing the archive'
  await rm(path, { force: true })
  // Weights hardly compress, and every load would pay for it.
  await writeZip(path, false, { manifestPath, manifest, files, signal })
  const [sha256, { size: bytes }] = await Promise.all([sha256Of(path, signal), stat(path)])
  const sidecars = [
    [`${url}.sha256`, `${sha256}  ${basename(url)}\n`],
    [
      `${url}.json`,
      `${JSON.stringify({ format, sha256, bytes, facts: deployment.facts }, null, 2)}\n`,
    ],
  ] as const
  if (isS3Url(url)) {
    await withS3(signal, async (s3) => {
      await s3.upload(url, { path, bytes }, (sent) => {
        stage.summary = `Uploading: ${formatBytes(sent)} of ${formatBytes(bytes)}`
      })
      for (const [place, text] of sidecars) await s3.upload(place, text)
    })
  } else {
    await writeWhole(url, signal, async (partial) => {
      await copyFile(path, partial)
      const file = await open(partial, 'r+')
      await file.sync().finally(() => file.close())
    })
    for (const [place, text] of sidecars) await writeAtomically(place, text)
  }
  return { url, sha256, bytes }
}

/** Its name matches `deployedArchive`. */
export function archiveUrl(store: string, model: string, recipe: string): string {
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
