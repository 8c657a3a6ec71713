import { mkdir, open, rename, rm } from 'node:fs/promises'
import { dirname } from 'node:path'

/** After a crash or a failure, the file is either as it was or as written. Only this user can read it. */
export async function writeAtomically(path: string, text: string): Promise<void> {
  await withDraft(path, text, (draft) => rename(draft, path))
  // Windows cannot open a folder, and needs no help to keep the new name.
  if (process.platform === 'win32') return
  const folder = await open(dirname(path), 'r')
  await folder.sync().finally(() => folder.close())
}

/** Rejects as `writeAtomically` would, but leaves the file as it is. */
export function rehearseWrite(path: string, text: string): Promise<void> {
  return withDraft(path, text, async () => {})
}

async function withDraft(
  path: string,
  text: string,
  use: (draft: string) => Promise<void>,
): Promise<void> {
  const draft = `${path}.draft`
  await mkdir(dirname(path), { recursive: true })
  const file = await open(draft, 'w', 0o600)
  try {
    await file
      .writeFile(text)
      .then(() => file.sync())
      .finally(() => file.close())
    await use(draft)
  } finally {
    await rm(draft, { force: true })
  }
}
