// What piscina loads in each worker thread. It is CommonJS because piscina tries `require` first,
// and ending a thread while it requires an ES module aborts the whole process.
const loading = import('./thread-tasks.js')

type Tasks = Awaited<typeof loading>

/** piscina waits for an export that is a promise. */
function task<Name extends keyof Tasks>(name: Name): Promise<Tasks[Name]> {
  return loading.then((tasks) => tasks[name])
}

export = { load: task('load'), run: task('run'), step: task('step'), dispose: task('dispose') }
