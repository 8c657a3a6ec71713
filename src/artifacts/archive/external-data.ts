import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { otherGraphsOf } from '../../base/formats/generator-files.js'
import { isInside } from '../../base/formats/paths.js'
import { readOutline } from '../onnx/outline.js'
import { explainPlaceholder } from '../onnx/stand-ins.js'
import { confine, hintAtMissing, isFile, resolveLinks } from './paths.js'
import { readHead } from './read-file.js'

/** The data files that an ONNX model names, as clean paths relative to its folder. */
export async function listDataFiles(modelFile: string): Promise<string[]> {
  const names = (await readOutline(modelFile)).externalFiles.map((location) => {
    const name = confine(location)
    if (name) return name
    throw new ServeError(
      'INVALID_MODEL',
      `${basename(modelFile)} names a data file outside its folder: ${JSON.stringify(location)}`,
      'Save the model again with its external data in its own folder, under a relative name.',
    )
  })
  return [...new Set(names)]
}

/** As `listDataFiles`, and each of them must really be there. */
export async function requireDataFiles(modelFile: string): Promise<string[]> {
  const names = await listDataFiles(modelFile)
  const [folder, file] = [dirname(modelFile), basename(modelFile)]
  const refuse = (name: string, state: string, fix: string): ServeError =>
    new ServeError('INVALID_MODEL', `${file} keeps its weights in ${name}, which ${state}`, fix)
  for (const name of names) {
    if (!(await isFile(join(folder, name)))) {
      const hint = await hintAtMissing(folder, name)
      throw refuse(name, 'is missing', `Put ${name} in the same folder as ${file}.${hint}`)
    }
    if (await isLinkedAway(modelFile, name)) {
      const fix = 'Replace the link with a copy of the file, or with a hard link.'
      throw refuse(name, 'is a link that leads outside its folder', fix)
    }
    const standIn = explainPlaceholder(await readHead(join(folder, name)))
    if (standIn !== undefined) throw refuse(name, 'does not hold them', standIn)
  }
  return names
}

/** All that must stay beside a model's file: its data files, and a generator's other graphs. */
export async function requireCompanions(modelFile: string): Promise<string[]> {
  const folder = dirname(modelFile)
  const names = await requireDataFiles(modelFile)
  for (const graph of otherGraphsOf(basename(modelFile), (it) => existsSync(join(folder, it)))) {
    names.push(graph, ...(await requireDataFiles(join(folder, graph))))
  }
  return [...new Set(names)]
}

/** A link may lead where the model's own does: in Python's hub cache, every file is a link. */
async function isLinkedAway(modelFile: string, name: string): Promise<boolean> {
  const target = await resolveLinks(join(dirname(modelFile), name))
  const homes = [await resolveLinks(dirname(modelFile)), dirname(await resolveLinks(modelFile))]
  return !homes.some((home) => isInside(home, target))
}
