import { readFile, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { listFolder } from '../../../artifacts/archive/file-list.js'
import { manifestPath } from '../../../artifacts/archive/manifest.js'
import { writeZip } from '../../../artifacts/archive/zip.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { archivePlace, findArchive, storeArchive } from '../archive-shelf.js'
import type { StoredArchive } from '../record.js'
import type { Stage, Work } from '../stage.js'

export const storeStage: Stage = async (work) => {
  const { deployment, stage, store, signal } = work
  const url = archivePlace(store, deployment.name, deployment.recipe ?? '')
  const earlier = deployment.archive ?? (await findArchive(url, signal))?.archive
  deployment.archive = earlier ?? (await packAndStore(url, work))
  stage.result = { ...deployment.archive, reused: earlier !== undefined }
  return `${url}, ${formatBytes(deployment.archive.bytes)}${earlier ? ' (already stored)' : ''}`
}

async function packAndStore(
  url: string,
  { deployment, stage, folders, signal }: Work,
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
  return storeArchive(path, url, deployment.facts, signal, (sent, total) => {
    stage.summary = `Uploading: ${formatBytes(sent)} of ${formatBytes(total)}`
  })
}
