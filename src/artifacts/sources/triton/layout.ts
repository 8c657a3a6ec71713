import { readdir } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { isHousekeeping, listFolder } from '../../archive/file-list.js'
import { manifestPath } from '../../archive/manifest.js'
import { isFile, isFolder, statIfPresent } from '../../archive/paths.js'
import { onnxFilesAmong } from '../onnx-choice.js'

export const tritonConfigName = 'config.pbtxt'
export const usualModelName = 'model.onnx'

const versionName = /^(0|[1-9]\d*)$/

/** The names of a model's version folders, the highest first. */
export async function listVersions(folder: string): Promise<string[]> {
  const versions: string[] = []
  for (const name of await readdir(folder)) {
    if (versionName.test(name) && (await isVersionOnly(join(folder, name)))) versions.push(name)
  }
  return versions.sort((one, other) => Number(BigInt(other) - BigInt(one)))
}

/** An unpacked archive stays one, whatever its folder is called. */
async function isVersionOnly(folder: string): Promise<boolean> {
  return (await isFolder(folder)) && !(await isFile(join(folder, manifestPath)))
}

/** Whether it is the `NAME` of `NAME/1/model.onnx`, or is meant to be. */
export async function isTritonFolder(folder: string): Promise<boolean> {
  const names = await readdir(folder)
  if (names.includes('MAR-INF')) return false
  const versions = await listVersions(folder)
  if (names.includes(tritonConfigName)) {
    if (versions.length > 0) return true
    return onnxFilesAmong([...(await listFolder(folder, 1)).keys()]).length === 0
  }
  if (onnxFilesAmong(names).length > 0) return false
  for (const version of versions) {
    if (await statIfPresent(join(folder, version, usualModelName))) return true
  }
  return false
}

/** Whether it is the `1` of `NAME/1/model.onnx`. */
export async function isVersionFolder(folder: string, store: string | undefined): Promise<boolean> {
  if (!versionName.test(basename(folder)) || !(await isVersionOnly(folder))) return false
  const parent = dirname(folder)
  if (await isFile(join(parent, tritonConfigName))) return true
  // A model of the store, or a Hugging Face export, may just have a number for a name.
  if (parent === store || (await isFile(join(folder, 'config.json')))) return false
  return (await statIfPresent(join(folder, usualModelName))) !== undefined
}

/** The names of the model folders in a folder that may be a model repository. */
export async function listRepository(folder: string): Promise<string[]> {
  const models: string[] = []
  for (const name of (await readdir(folder)).sort()) {
    if (isHousekeeping(name)) continue
    if (await isTritonFolder(join(folder, name)).catch(() => false)) models.push(name)
  }
  return models
}
