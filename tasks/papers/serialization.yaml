task: paysim
split: stratified
base_rate: 0.5
method: [llm, random-forest, xgboost, lightgbm]
model: meta-llama/Llama-3.2-1B-Instruct
template: [list, text, markdown]
shots: [0, 4, 8, 16, 32, 64, 128, 256]
set:
  random-forest.defaults: [library, scaled]
  xgboost.defaults: [library, scaled]
  lightgbm.defaults: [library, scaled]

paper:
  citation: Malingu et al. 2025, doi:10.30574/wjarr.2025.26.2.1586
  parts:
    paysim:
      rows: 6362620
      metrics: [roc_auc]
      plots: [roc_auc-by-shots]
      departures:
        - The templates are this project's wording of the paper's three forms.
        - The paper gives no settings for its trees. Its figures stand beside the libraries' defaults.
        - Test rows are weighted to an even balance, where the paper draws equally many of each class.
      published:
        roc_auc:
          random-forest defaults=library:
            { 4: .736, 8: .793, 16: .850, 32: .850, 64: .850, 128: .793, 256: .988 }
          xgboost defaults=library:
            { 4: .500, 8: .708, 16: .575, 32: .716, 64: .716, 128: .850, 256: .991 }
          lightgbm defaults=library:
            { 4: .500, 8: .500, 16: .500, 32: .500, 64: .716, 128: .716, 256: .994 }
          llm list: { 0: .475, 4: .485, 8: .498, 16: .552, 32: .638, 64: .948, 128: .965, 256: .980 }
          llm text: { 0: .485, 4: .495, 8: .512, 16: .557, 32: .642, 64: .956, 128: .975, 256: .995 }
          llm markdown:
            { 0: .492, 4: .512, 8: .525, 16: .558, 32: .650, 64: .954, 128: .960, 256: .960 }
