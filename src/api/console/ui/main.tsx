import 'uplot/dist/uPlot.min.css'
import './styles/theme.css'
import './styles/layout.css'
import './styles/controls.css'
import './styles/tables.css'
import './styles/figures.css'
import { render } from 'preact'
import { App } from './app.js'
import { keepFocus } from './keep-focus.js'

const root = document.getElementById('console') ?? document.body
keepFocus(root)
render(<App />, root)
